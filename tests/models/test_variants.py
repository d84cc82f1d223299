"""Each variant against an independent oracle, and what it promises of memory."""

import functools
import math
import re

import jax
import numpy as np
import pytest
from scipy.special import softmax

import tx
from tests.runs import small
from tx import nn
from tx.contract.subject import Subject
from tx.contract.toys import sentences, unpacked
from tx.models import param_shapes

close = functools.partial(np.testing.assert_allclose, atol=2e-5, rtol=1e-5)
RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def hub(torch):
    return pytest.importorskip("transformers").models


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def distances(length):
    return nn.distances(*[np.arange(length)[None]] * 2)


def test_rotary_positions_are_llamas(torch, hub):
    llama, x = hub.llama.modeling_llama, normal(2, 9, 3, 8)
    angles = llama.LlamaRotaryEmbedding(llama.LlamaConfig(hidden_size=24, num_attention_heads=3))
    heads = torch.tensor(x).transpose(1, 2)
    theirs, _ = llama.apply_rotary_pos_emb(heads, heads, *angles(heads, torch.arange(9)[None]))
    close(nn.rotate(x, np.arange(9)[None]), theirs.transpose(1, 2))


@pytest.mark.parametrize("causal", [False, True])
def test_relative_positions_are_t5s(torch, hub, causal):
    t5 = hub.t5.modeling_t5
    theirs = t5.T5Attention(t5.T5Config(num_heads=3, is_decoder=causal), True, layer_idx=0)
    table = theirs.relative_attention_bias.weight.detach().numpy()
    ours = nn.relative_bias(table, distances(200), causal=causal)
    close(ours, theirs.compute_bias(200, 200).detach())


@pytest.mark.parametrize("heads", [1, 4, 6])
def test_alibi_is_blooms(torch, hub, heads):
    by_key = hub.bloom.modeling_bloom.build_alibi_tensor(torch.ones(1, 7), heads, torch.float32)
    ours = nn.alibi_bias(distances(7), heads=heads)[0]
    close(np.tril(ours), (by_key - by_key.mT).tril())  # BLOOM's differs by a constant in each row.
    close(ours, ours.mT)


@pytest.mark.parametrize("activation", ["relu", "gelu", "swish", "reglu", "geglu", "swiglu"])
def test_feed_forward_and_rms_norm_are_pytorchs(torch, activation):
    model = tx.build_model(small({"model.activation": activation, "model.norm": "rms"}))
    layer, context = tx.FeedForward(model.blueprint), tx.Context(None, None)
    x, functional = normal(2, 3, 16), torch.nn.functional
    shapes = jax.eval_shape(lambda: layer.init(jax.random.key(0), x, context))
    params = jax.tree.map(lambda a: normal(*a.shape) / 3, shapes)
    own = jax.tree.map(torch.tensor, params["params"])

    def linear(x, name):
        return functional.linear(x, own[name]["kernel"].T, own[name]["bias"])

    y = functional.rms_norm(torch.tensor(x), [16], own["norm"]["scale"], eps=1e-5)
    function = {"re": functional.relu, "ge": functional.gelu, "sw": functional.silu}[activation[:2]]
    hidden = function(linear(y, "inner")) * (linear(y, "gated") if "glu" in activation else 1)
    close(layer.apply(params, x, context), x + linear(hidden, "outer").numpy())


@pytest.mark.parametrize("kv_heads", [1, 2])
def test_grouped_queries_are_pytorchs(torch, kv_heads):
    qkv = normal(2, 5, 4, 8), normal(2, 7, kv_heads, 8), normal(2, 7, kv_heads, 8)
    tensors = (torch.tensor(x).transpose(1, 2) for x in qkv)
    theirs = torch.nn.functional.scaled_dot_product_attention(*tensors, enable_gqa=True)
    close(nn.attention(*qkv), theirs.transpose(1, 2))


def dense_logits(params, source, target, positions="sinusoidal", **ablation):
    """A post-norm Transformer of two heads on one pair, in NumPy."""

    def linear(x, p):
        return x @ p["kernel"] + p["bias"]

    def add(x, update, p):
        x = x + update if ablation.get("residual", True) else update
        if ablation.get("norm") == "none":
            return x
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return x * p["norm"]["scale"] + p["norm"]["bias"]

    def attend(x, y, p, stack=None):
        q, k, v = (
            linear(z, p[n]).reshape(1, -1, 2, 4)
            for z, n in ((x, "query"), (y, "key"), (y, "value"))
        )
        if stack and positions == "rotary":
            q, k = (nn.rotate(z, np.arange(len(x))[None]) for z in (q, k))
        scale = {None: 1 / 2, "one": 1, "inverse": 1 / 4}[ablation.get("attention_scale")]
        scores, apart = np.einsum("bihd,bjhd->hij", q, k) * scale, distances(len(x))
        causal = stack == "decoder" and ablation.get("causal_mask", True)
        if stack and positions == "alibi":
            scores += nn.alibi_bias(apart, heads=2)[0]
        if stack and positions == "relative":
            table = params[f"{stack}_positions"]["relative"]
            scores += nn.relative_bias(table, apart, causal=causal)[0]
        weights = softmax(np.where(apart[0] > 0, -np.inf, scores) if causal else scores, axis=-1)
        heads = np.einsum("hij,jhd->ihd", weights, v[0])
        return add(x, linear(heads.reshape(-1, 8), p["output"]), p)

    def run(stack, ids, depth, encoded=None):
        x = params["embedding"][ids] * 8**0.5
        if positions == "sinusoidal":
            x = x + np.asarray(nn.sinusoids(np.arange(len(ids)), 8))
        if positions == "learned":
            x = x + params[f"{stack}_positions"]["learned"][: len(ids)]
        for layer in (params[f"{stack}_{i}"] for i in range(depth)):
            x = attend(x, x, layer["self_attention"], stack)
            x = x if encoded is None else attend(x, encoded, layer["cross_attention"])
            p = layer["feed_forward"]
            x = add(x, linear(np.maximum(linear(x, p["inner"]), 0), p["outer"]), p)
        return x

    depth = 1 + ("decoder_1" in params)
    return run("decoder", target, depth, run("encoder", source, 1)) @ params["embedding"].T


@pytest.mark.parametrize(
    "variant",
    [
        {"positions": "none", "attention_scale": "one"},
        {"positions": "learned", "residual": False},
        {"positions": "rotary", "attention_scale": "inverse", "causal_mask": False},
        {"positions": "relative"},
        {"positions": "alibi", "norm": "none", "attention_scale": "inverse"},
    ],
    ids=str,
)
def test_positions_and_ablations_sit_where_the_dense_formulas_have_them(variant):
    subject = Subject(small({"model": variant | {"norm_position": "post"}}))
    batch = unpacked(sentences(0, [7]), sentences(1, [5]))
    params = jax.tree.map(lambda x: x.astype(float), subject.params)
    expected = dense_logits(params, batch.source.ids[0, :7], batch.target.ids[0, :5], **variant)
    close(subject.logits(batch)[0, :5], expected, atol=2e-4, rtol=2e-4)


def test_the_lstm_is_made_of_pytorchs(torch):
    subject = Subject(small({"model.arch": "lstm"}))
    params, batch = (
        jax.tree.map(torch.tensor, subject.params),
        unpacked(sentences(0, [7]), sentences(1, [5])),
    )

    def load(module, name, suffix=""):
        w, u, b, other = (
            getattr(module, f"{kind}_{of}{suffix}")
            for kind in ("weight", "bias")
            for of in ("ih", "hh")
        )
        w.data, u.data = params[name]["kernel"].T.split([w.shape[1], u.shape[1]], dim=1)
        b.data, other.data = params[name]["bias"], other * 0

    def linear(x, name):
        return x @ params[name]["kernel"] + params[name]["bias"]

    encoder, cells = (
        torch.nn.LSTM(8, 8, bidirectional=True),
        [torch.nn.LSTMCell(16, 16) for _ in "01"],
    )
    load(encoder, "encoder_0_forward", "_l0")
    load(encoder, "encoder_0_backward", "_l0_reverse")
    for i, cell in enumerate(cells):
        load(cell, f"decoder_{i}")
    embedding, norm = params["embedding"], params["decoder_norm"]
    with torch.no_grad():
        encoded, _ = encoder(embedding[batch.source.ids[0, :7]] * 8**0.5)
        states = [(linear(encoded.mean(0), "decoder_bridge").tanh(), torch.zeros(16))] * 2
        output = torch.zeros(8)
        for token, ours in zip(batch.target.ids[0, :5], subject.logits(batch)[0], strict=False):
            x = torch.cat([embedding[token] * 8**0.5, output])
            for i, cell in enumerate(cells):
                x, _ = states[i] = cell(x, states[i])
            context = (linear(encoded, "decoder_key") @ x / 4).softmax(0) @ encoded
            output = linear(torch.cat([x, context]), "decoder_output").tanh()
            normed = torch.nn.functional.layer_norm(output, [8], norm["scale"], norm["bias"])
            close(ours, embedding @ normed)


def test_the_lstm_preset_is_as_large_as_tiny():
    lstm, tiny = (tx.count_parameters(tx.preset(name)) for name in ("lstm", "tiny"))
    assert lstm == pytest.approx(tiny, rel=0.03)


def decoding_floats(changes, cache_length=500):
    model, source = tx.build_model(small(changes)), unpacked([[2, 1]], [[2, 1]]).source
    init = functools.partial(
        model.apply, source=source, beam_size=4, cache_length=cache_length, method="init_state"
    )
    state = jax.eval_shape(init, {"params": param_shapes(model)})
    return sum(x.size for x in jax.tree.leaves(state) if x.dtype == np.float32)


def test_the_cache_shrinks_with_the_heads_of_keys_and_values():
    assert [decoding_floats({"model.heads": 4, "model.kv_heads": n}) * 4 // n for n in (1, 2)] == [
        decoding_floats({"model.heads": 4})
    ] * 2


@pytest.mark.parametrize("attention", ["local", "linear"])
def test_their_decoding_state_does_not_grow(attention):
    assert (
        len(
            {
                decoding_floats({"model.attention": attention}, cache_length)
                for cache_length in (100, 900)
            }
        )
        == 1
    )


@pytest.mark.parametrize(
    ("changes", "is_square"),
    [
        ({"attention": "full"}, True),
        ({"attention": "local", "positions": "relative"}, False),
        ({"attention": "linear"}, False),
    ],
    ids=str,
)
def test_only_full_attention_builds_a_square_array(changes, is_square):
    """In both stacks, forwards and backwards. The other side is short, for cross-attention."""
    model, length = tx.build_model(small({"model": changes})), 4096
    long, short = (nn.Tokens(*[jax.ShapeDtypeStruct((1, n), "int32")] * 3) for n in (length, 8))

    def total(params, long, short):
        sides = (long, short), (short, long)
        return sum(model.apply({"params": params}, *pair)[0].sum() for pair in sides)

    program = jax.jit(jax.grad(total)).lower(param_shapes(model), long, short).as_text()
    shapes = set(re.findall(r"tensor<((?:\d+x)+)", program))
    largest = max(math.prod(map(int, shape.split("x")[:-1])) for shape in shapes)
    assert largest >= length**2 if is_square else largest < 128 * length


@pytest.mark.parametrize("attention", ["local", "linear"])
def test_the_weights_that_are_drawn_are_those_that_are_used(attention):
    blueprint = Subject(small({"model.attention": attention})).model.blueprint
    variant = blueprint.parts["attention"](blueprint=blueprint).bind({})
    tokens = unpacked(sentences(0, [12] * 4), [[1]]).source
    q, k, v = normal(3, 4, 12, 2, 4)
    weights = variant.weights(q, k, variant.whole_view(tokens, False, None))
    close(nn.weighted_values(weights, v), variant(q, k, v, tokens, False, None))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"arch": "lstm", "positions": "rotary"}, "model.positions=rotary changes a part"),
        ({"arch": "lstm", "residual": "No"}, "model.residual=false changes a part"),
        ({"arch": "lstm", "d_ff": 33}, "Make it even"),
        ({"attention": "linear", "positions": "alibi"}, "never computes"),
        ({"attention": "linear", "attention_scale": "one"}, None),
        ({"heads": 4, "kv_heads": 3}, "equal groups"),
        ({"positions": "rotary", "d_k": 5}, "even model.d_k"),
        ({"positions": "learned", "max_positions": 99}, "data.max_length=256 is too long"),
        ({"residual": "maybe"}, "true or false"),
    ],
    ids=str,
)
def test_variants_combine_or_are_refused_with_the_reason(changes, words):
    if words is None:
        assert tx.count_parameters(small({"model": changes}))
        return
    with pytest.raises(tx.UserError, match=words):
        small({"model": changes})


@pytest.mark.slow
def test_an_lstm_is_drawn_reported_and_refused_for_export(tmp_path, cli):
    config = tx.preset("demo").override(small({"model.arch": "lstm", "train.steps": 2}).to_dict())
    with pytest.warns(tx.TxWarning, match="model.heads has no effect on an LSTM"):
        attention = tx.train(config, tmp_path / "run", devices=1).attention("I am a student.")
    assert len(attention.encoder) == len(attention.decoder) == 0
    close(attention.cross.sum(axis=-1), np.ones((1, 1, len(attention.target))))
    attention.save(tmp_path / "heads.png")
    with pytest.raises(tx.UserError, match="no encoder attention"):
        attention.save(tmp_path / "heads.png", "encoder")
    page = tx.report(tmp_path / "run", devices=1).read_text()
    assert 'data-kind="cross"' in page and 'data-kind="encoder"' not in page
    with pytest.raises(tx.UserError, match="model.arch=lstm"):
        tx.export(tmp_path / "run", "ctranslate2", tmp_path / "out")
