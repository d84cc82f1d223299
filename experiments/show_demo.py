"""Prints what the demo model makes of a few sentences, and its score on unseen ones."""

import sys

import tx

SENTENCES = [
    "I am a student.",
    "The teacher likes the doctor.",
    "The doctor likes the teacher.",
    "She does not work at the hospital in the evening.",
    "Will the driver meet the singer at the park tomorrow?",
    "He has two cats and three books.",
]

if __name__ == "__main__":
    workdir = sys.argv[1]
    for sentence, translation in zip(SENTENCES, tx.load(workdir).translate(SENTENCES), strict=True):
        print(f"{sentence} → {translation}")
    result = tx.evaluate(workdir)
    print(f"BLEU {result['bleu']:.1f} on {result['sentences']} unseen sentences")
