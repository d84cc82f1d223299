"""Where T5 keeps each of our weights, for importing and for exporting."""

from tx.interop.family import EMBEDDING, OUTPUT_MATRIX, Path

_MODULES = {
    "self_attention": "SelfAttention",
    "cross_attention": "EncDecAttention",
    "feed_forward": "DenseReluDense",
}
_PROJECTIONS = {"query": "q", "key": "k", "value": "v", "output": "o", "outer": "wo"}
_OUTER: dict[Path, str] = {EMBEDDING: "shared.weight", OUTPUT_MATRIX: "lm_head.weight"}


def name_of(path: Path, is_gated: bool) -> str:
    if path in _OUTER:
        return _OUTER[path]
    stack, part = path[0].split("_")
    if part == "norm":
        return f"{stack}.final_layer_norm.weight"
    if part == "positions":
        return f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
    _, module, role, _ = path
    order = [name for name in _MODULES if stack == "decoder" or name != "cross_attention"]
    sublayer = f"{stack}.block.{part}.layer.{order.index(module)}"
    if role == "norm":
        return f"{sublayer}.layer_norm.weight"
    names = _PROJECTIONS | {"inner": "wi_0" if is_gated else "wi", "gated": "wi_1"}
    return f"{sublayer}.{_MODULES[module]}.{names[role]}.weight"
