"""What a program that is lowered for an accelerator must be like, with no accelerator at hand."""

import re

ACCELERATORS = "tpu", "cuda"


def lowered_for(platform, jitted, *arguments):
    return jitted.trace(*arguments).lower(lowering_platforms=(platform,)).as_text()


def products(text):
    """The two operands and the result of each matrix product, each as (shape, type)."""
    lines = re.findall(r"stablehlo\.dot_general.*", text)
    tensors = (re.findall(r"tensor<((?:\d+x)*)(\w+)>", line) for line in lines)
    return [[(tuple(map(int, s.split("x")[:-1])), t) for s, t in each] for each in tensors]


def check_accelerator_program(text, weight_shapes):
    """For training in bfloat16.

    There is no barrier, fixed layout, host callback or float64. Every product has bfloat16
    operands. Its result is bfloat16 too, unless its last two axes are those of a weight, in either
    order: that is a gradient, or a step of the optimizer.
    """
    for unwanted in "optimization_barrier", "LayoutConstraint", "callback", "f64":
        assert unwanted not in text, f"the program has {unwanted}"
    weights = {tuple(sorted(shape)) for shape in weight_shapes}
    weights |= {(min(shape),) * 2 for shape in weights if len(shape) == 2}  # Muon's X Xᵀ.
    assert products(text), "the program has no product"
    for (_, a), (_, b), (shape, result) in products(text):
        assert a == b == "bf16", f"a product of {a} and {b}"
        matrix = [size for size in shape if size > 1][-2:]
        assert result == "bf16" or tuple(sorted(matrix)) in weights, f"{result}{list(shape)}"
