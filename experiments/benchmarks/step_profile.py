"""Where a training step's time goes on a CPU: `tx train --profile`, summed by part.

The trace names XLA's operations, and XLA's dump of the compiled step says where each came from.
"""

import gzip
import json
import os
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from measuring import machine, run_python

# One shape of batch, so that an operation's name means one thing.
FLAGS = (
    "--preset=tiny",
    "--data.train=multi30k-tok:train",
    "--data.max_length=32",
    "--train.steps=8",
    "--data.valid=",
    "--data.valid_size=1",
)


def part(operation: str, origin: str) -> str:
    is_product = origin.endswith("dot_general")
    if re.search("all.(gather|reduce|to)|reduce.scatter|psum", operation):
        return "gathering, summing over devices, and waiting for the slower one"
    if "optimizer" in origin:
        return "the optimizer"
    if "output_loss" in origin:
        return "the output layer's matmuls" if is_product else "the loss over the vocabulary"
    if "scaled_dot_product" in origin:
        return "attention: QKᵀ, softmax and the product with V"
    return "the layers' matmuls" if is_product else "norms, dropout, biases, copies and sums"


def main(flags: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XLA_FLAGS"] = f"--xla_dump_to={scratch}/dump --xla_dump_hlo_as_text"
        os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
        places = f"--workdir={scratch}/run", f"--profile={scratch}/trace"
        run_python("-m", "tx", "train", *places, *FLAGS, *flags)
        dumps = (path.read_text() for path in Path(scratch).glob("dump/*after_optimizations.txt"))
        program = next(text for text in dumps if "output_loss" in text)
        trace = next(Path(scratch).rglob("*.trace.json.gz"))
        events = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    origins = dict(re.findall(r'%([\w.-]+) = .*op_name="([^"]*)"', program))
    times: Counter[str] = Counter()
    for event in events:
        if "hlo_op" in event.get("args", ()) and not event["name"].startswith(("while", "call")):
            times[part(event["name"], origins.get(event["name"], ""))] += event["dur"]
    print(f"A training step; {machine()}\n\n| part | share of the time |\n| --- | --- |")
    for name, duration in times.most_common():
        print(f"| {name} | {duration / times.total():.0%} |")
    print()


if __name__ == "__main__":
    main(sys.argv[1:])
