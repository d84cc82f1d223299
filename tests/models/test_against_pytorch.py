"""With the same weights, our Transformer is PyTorch's."""

import functools

import jax
import numpy as np
import pytest

import tx
from tx import nn
from tx.data.batches import one_per_row, teacher_forcing
from tx.models import build_model, param_shapes

torch = pytest.importorskip("torch")

smoothed = functools.partial(nn.cross_entropy, smoothing=0.1)
VOCABULARY, D_MODEL, HEADS, D_FF, LAYERS = 23, 16, 4, 24, 2


def torch_weights(params):
    """Our parameters under the names of nn.Transformer."""
    weights = {}

    def linear(name, *parts):
        weights[f"{name}weight"] = torch.cat([part["kernel"].T for part in parts])
        weights[f"{name}bias"] = torch.cat([part["bias"] for part in parts])

    def norm(name, part):
        weights[f"{name}.weight"], weights[f"{name}.bias"] = part["scale"], part["bias"]

    for stack in ("encoder", "decoder"):
        if f"{stack}_norm" in params:
            norm(f"{stack}.norm", params[f"{stack}_norm"])
        for i in range(LAYERS):
            layer, at = params[f"{stack}_{i}"], f"{stack}.layers.{i}"
            names = {"self_attention": "self_attn", "cross_attention": "multihead_attn"}
            sublayers = [name for name in (*names, "feed_forward") if name in layer]
            for number, name in enumerate(sublayers, 1):
                norm(f"{at}.norm{number}", layer[name]["norm"])
            for name in sublayers[:-1]:
                linear(
                    f"{at}.{names[name]}.in_proj_", *map(layer[name].get, ("query", "key", "value"))
                )
                linear(f"{at}.{names[name]}.out_proj.", layer[name]["output"])
            linear(f"{at}.linear1.", layer["feed_forward"]["inner"])
            linear(f"{at}.linear2.", layer["feed_forward"]["outer"])
    return weights


def torch_logits(params, batch, norm_position, activation):
    body = torch.nn.Transformer(
        D_MODEL,
        HEADS,
        LAYERS,
        LAYERS,
        D_FF,
        0.0,
        activation,
        batch_first=True,
        norm_first=norm_position == "pre",
    )
    if norm_position == "post":
        body.encoder.norm = body.decoder.norm = None

    def embed(tokens):
        ids = torch.tensor(tokens.ids).long()
        angles = torch.arange(ids.shape[1])[:, None] / 10000 ** (
            torch.arange(0, D_MODEL, 2) / D_MODEL
        )
        positions = torch.stack([angles.sin(), angles.cos()], -1).flatten(1)
        return params["embedding"][ids] * D_MODEL**0.5 + positions

    padding = torch.tensor(batch.source.segments == 0)
    masks = {
        "tgt_mask": body.generate_square_subsequent_mask(batch.labels.shape[1]),
        "src_key_padding_mask": padding,
        "memory_key_padding_mask": padding,
    }
    inputs = embed(batch.source), embed(batch.target)
    hidden = torch.func.functional_call(body, torch_weights(params), inputs, masks, strict=True)
    return hidden @ params["embedding"].T


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize(("norm_position", "activation"), [("post", "relu"), ("pre", "gelu")])
def test_logits_loss_and_gradients(norm_position, activation):
    layers = {"encoder_layers": LAYERS, "decoder_layers": LAYERS, "norm_position": norm_position}
    widths = {"d_model": D_MODEL, "heads": HEADS, "d_ff": D_FF, "activation": activation}
    config = tx.preset("base").override({"model": layers | widths, "data.vocab_size": VOCABULARY})
    model, random = build_model(config), np.random.default_rng(0)
    params = jax.tree.map(lambda x: random.normal(0, 0.4, x.shape).astype("f"), param_shapes(model))
    source, target = (
        one_per_row([random.integers(VOCABULARY, size=n) for n in lengths], (3, max(lengths)))
        for lengths in ([7, 3, 5], [4, 6, 1])
    )
    batch, real = teacher_forcing(source, target, start_id=2), target.segments > 0

    def loss(params):
        x, embedding = model.apply({"params": params}, batch.source, batch.target)
        total = nn.output_loss(x, embedding, batch.labels, real * 1.0, smoothed)
        return total, nn.output_logits(x, embedding)

    (our_loss, our_logits), gradients = jax.jit(jax.value_and_grad(loss, has_aux=True))(params)

    tensors = jax.tree.map(lambda x: torch.tensor(x, requires_grad=True), params)
    logits = torch_logits(tensors, batch, norm_position, activation)[torch.tensor(real)]
    labels = torch.tensor(batch.labels[real]).long()
    their_loss = torch.nn.functional.cross_entropy(
        logits, labels, reduction="sum", label_smoothing=0.1
    )
    their_loss.backward()

    np.testing.assert_allclose(our_logits[real], logits.detach(), atol=1e-4, rtol=0)
    np.testing.assert_allclose(our_loss, their_loss.item(), atol=1e-4, rtol=0)
    for ours, tensor in zip(jax.tree.leaves(gradients), jax.tree.leaves(tensors), strict=True):
        np.testing.assert_allclose(ours, tensor.grad, atol=1e-4, rtol=0)
