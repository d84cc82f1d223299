"""Importing, translating and LoRA with a model of NLLB-600M's shape, with random weights.

transformers saves the model in the published layout, with a tokeniser of the published size. It
needs about 8 GB of disk. Each figure is the peak resident memory of a whole command. LoRA's speed
is set beside that of transformers with PEFT, if that is installed.
"""

import importlib.util
import io
import itertools
import tempfile
from pathlib import Path

from absl import app, flags
from measuring import logged_losses, machine, run_python

from tx.data.readers.demo import demo_pairs

DTYPE = flags.DEFINE_enum("dtype", "float32", ["float32", "float16", "bfloat16"], "Of the files.")
SHARD = flags.DEFINE_string("shard", "5GB", "The largest file of weights.")
SENTENCES = flags.DEFINE_integer(
    "sentences", 16, "To translate, each into at most 32 tokens. 0: none."
)
STEPS = flags.DEFINE_integer("steps", 2, "Of LoRA that are timed, after a first. 0: none.")
FLAGS = flags.DEFINE_list("flags", "", "More for `tx train`, such as --data.shrink.")
MAKE = flags.DEFINE_string("make", None, "Only write the random model, to this folder.")
MODEL = flags.DEFINE_string("model", None, "A folder that --make wrote, or a real NLLB-600M's.")

PIECES, ROWS, PARAMETERS = 256_000, 256_206, 615_073_792
RANK, BATCH_TOKENS = 16, 1024
FIRST_HANGUL = 0xAC00


def sentencepiece_model() -> bytes:
    """Subwords of the demo's sentences, and pairs of syllables up to NLLB's number of pieces."""
    import sentencepiece

    from tx.data.spm_schema import NORMAL, empty_model

    learnt, filling = io.BytesIO(), empty_model()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=itertools.chain(*demo_pairs("train")),
        model_writer=learnt,
        model_type="bpe",
        vocab_size=500,
        minloglevel=2,
    )
    syllables = [chr(FIRST_HANGUL + i) for i in range(510)]
    pieces = itertools.chain(syllables, map("".join, itertools.product(syllables, repeat=2)))
    for rank, piece in zip(range(500, PIECES), pieces, strict=False):
        filling.pieces.add(piece=piece, score=-rank, type=NORMAL)
    return learnt.getvalue() + filling.SerializeToString()


def make(folder: Path) -> None:
    import torch
    import transformers
    from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES

    folder.mkdir(parents=True)
    (folder / "sentencepiece.bpe.model").write_bytes(sentencepiece_model())
    languages = {"extra_special_tokens": FAIRSEQ_LANGUAGE_CODES}
    transformers.NllbTokenizer.from_pretrained(folder, **languages).save_pretrained(folder)
    # But for its vocabulary, NLLB-600M has the shape of M2M-100's defaults.
    model = transformers.M2M100ForConditionalGeneration(transformers.M2M100Config(vocab_size=ROWS))
    assert model.num_parameters() == PARAMETERS
    model.to(getattr(torch, DTYPE.value)).save_pretrained(folder, max_shard_size=SHARD.value)


def measure(title: str, *command: str) -> None:
    measured = run_python("-m", "tx", *command)
    peak, times = measured.peak_bytes / 1e9, measured.peak_bytes / (4 * PARAMETERS)
    print(
        f"{title}: {peak:.2f} GB, {times:.2f} times the model, {measured.seconds:.0f} s", flush=True
    )


def lora(parent: str, model: str, run: Path) -> None:
    settings = {"train.init_from": parent, "train.lora": RANK, "train.batch_tokens": BATCH_TOKENS}
    settings |= {"data.train": "demo", "data.valid_size": 16, "decode.max_length": 32}
    settings |= {"train.steps": 1 + STEPS.value, "train.log_every": 1}
    given = (f"--{name}={value}" for name, value in settings.items())
    measure("LoRA", "train", f"--workdir={run}", *given, *FLAGS.value)
    first, *_, last = logged_losses(run).values()
    ours = (last["target_tokens"] - first["target_tokens"]) / (last["seconds"] - first["seconds"])
    print(f"tx: {ours:.1f} target tokens/s", flush=True)
    if importlib.util.find_spec("peft"):
        script = Path(__file__).with_name("peft_peer.py")
        peer = run_python(script, model, STEPS.value, RANK, BATCH_TOKENS)
        theirs, peak = float(peer.output.splitlines()[-1]), peer.peak_bytes / 1e9
        print(f"PEFT: {theirs:.1f} target tokens/s, {peak:.2f} GB. tx over it: {ours / theirs:.2f}")


def main(_: list[str]) -> None:
    if MAKE.value:
        make(Path(MAKE.value))
        return
    print(f"{machine()}\nThe model has {4 * PARAMETERS / 1e9:.2f} GB in float32.")
    with tempfile.TemporaryDirectory() as folder:
        model, run = MODEL.value or f"{folder}/model", f"--workdir={folder}/run"
        if not MODEL.value:  # In another process, since a child starts with its parent's peak.
            layout = f"--dtype={DTYPE.value}", f"--shard={SHARD.value}"
            run_python(__file__, f"--make={model}", *layout)
        direction = "--data.source=en", "--data.target=zh"
        measure("import", "import", run, f"--pretrained={model}", *direction)
        if sources := [source for source, _ in demo_pairs("test")[: SENTENCES.value]]:
            Path(folder, "input").write_text("".join(f"{source}\n" for source in sources))
            search = "--decode.beam=4", "--decode.max_length=32"
            measure("translate", "translate", run, f"--input={folder}/input", *search)
        if STEPS.value:
            lora(f"{folder}/run", model, Path(folder, "lora"))


if __name__ == "__main__":
    app.run(main)
