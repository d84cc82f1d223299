"""The peer of nllb.py: transformers with PEFT's LoRA. It prints its target tokens a second.

It adapts the same matrices at the same rank, on batches of like lengths that are made beforehand,
with fused AdamW and dropout only where tx has it.
"""

import sys
import time

import peft
import torch
import transformers

from tx.data.readers.demo import demo_pairs

UNDROPPED = dict.fromkeys(["attention_dropout", "encoder_layerdrop", "decoder_layerdrop"], 0.0)


def batches(folder: str, count: int, batch_tokens: int) -> list[dict[str, torch.Tensor]]:
    """From the middle of the corpus's lengths."""
    tokeniser = transformers.AutoTokenizer.from_pretrained(
        folder, src_lang="eng_Latn", tgt_lang="zho_Hans"
    )
    rows = [tokeniser(source, text_target=target) for source, target in demo_pairs("train")]
    rows.sort(key=lambda row: (len(row.labels), len(row.input_ids)))
    collate, start, made = transformers.DataCollatorForSeq2Seq(tokeniser), len(rows) // 2, []
    for _ in range(count):
        end = start + batch_tokens // len(rows[start].labels)
        made.append(collate(rows[start:end]))
        start = end
    return made


def main(folder: str, steps: int, rank: int, batch_tokens: int) -> None:
    torch.set_flush_denormal(True)  # As XLA does.
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(
        folder, dtype=torch.float32, **UNDROPPED
    )
    lora = peft.LoraConfig(r=rank, lora_alpha=32, target_modules="all-linear")
    model = peft.get_peft_model(model, lora).train()
    optimizer = torch.optim.AdamW([x for x in model.parameters() if x.requires_grad], fused=True)
    made, ends = batches(folder, 1 + steps, batch_tokens), []
    for batch in made:
        model(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        ends.append(time.perf_counter())
    print(sum(int((batch["labels"] >= 0).sum()) for batch in made[1:]) / (ends[-1] - ends[0]))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
