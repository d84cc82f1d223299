"""What every model and variant must do. A new one is tested by being listed in VARIANTS."""

import functools
import itertools
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import tx
from tests.runs import outcome, small
from tx import nn, parallel
from tx.data.batches import Batches, one_per_row, teacher_forcing
from tx.data.prepared import TokenisedPairs
from tx.inference import Inference
from tx.models import build_model, param_shapes
from tx.training.recorder import _Leader
from tx.training.state import new_state
from tx.training.step import compile_step, step_inputs

VARIANTS = {
    "post-norm, R-Drop": {
        "model.norm_position": "post",
        "optimizer.name": "adam",
        "train.consistency": 1,
    },
    "pre-norm, own d_k": {"model.norm_position": "pre", "model.d_k": 5, "optimizer.name": "muon"},
}
START, END, WORDS = 0, 1, (2, 3, 4)
VOCABULARY = SimpleNamespace(size=5, start_id=START, end_id=END, unwritable_ids=(START,))
SHAPE = 4, 12


@pytest.fixture(scope="module", params=VARIANTS.values(), ids=VARIANTS)
def subject(request):
    config = small(request.param)
    model = build_model(config.override({"model.decoder_layers": 2}).model, VOCABULARY.size)
    params = random_params(model)

    @jax.jit
    def logits(batch):
        return nn.output_logits(*model.apply({"params": params}, batch.source, batch.target))

    return SimpleNamespace(config=config, model=model, params=params, logits=logits)


def random_params(model):
    random = np.random.default_rng(0)
    return jax.tree.map(lambda x: random.normal(0, 0.5, x.shape).astype("f"), param_shapes(model))


def sentences(seed, lengths):
    random = np.random.default_rng(seed)
    return [[*random.choice(WORDS, n - 1).tolist(), END] for n in lengths]


def unpacked(sources, targets, shape=SHAPE):
    return teacher_forcing(one_per_row(sources, shape), one_per_row(targets, shape), START)


def packed(sources, targets, batch_tokens):
    rows = [side for pair in zip(sources, targets, strict=True) for side in pair]
    lengths = np.array(list(map(len, rows))).reshape(-1, 2)
    return Batches(TokenisedPairs(np.concatenate(rows), lengths), START, 99, batch_tokens, 0).at(1)


def devices(count):
    if count > jax.local_device_count():
        pytest.skip(f"needs {count} devices")
    return parallel.local_devices(count)


def test_decoding_step_by_step_gives_the_logits_of_the_full_pass(subject):
    sources = sentences(0, [5, 9, 2, 12])
    beams = [unpacked(sources, sentences(seed, [12] * 4)) for seed in (1, 2)]
    apply = functools.partial(subject.model.apply, {"params": subject.params})
    state = jax.jit(lambda source: apply(source, 2, 24, method="init_state"))(beams[0].source)
    step = jax.jit(functools.partial(apply, method="step"))
    for position in range(12):
        ids = np.stack([beam.target.ids[:, position] for beam in beams], axis=1)
        logits, state = step(state, ids, np.full(4, position))
        assert not state.overflowed.any()
        for slot, beam in enumerate(beams):
            np.testing.assert_allclose(
                logits[:, slot], subject.logits(beam)[:, position], atol=1e-4
            )
        beams.reverse()  # The hypotheses change places, as they do in search.
        state = state._replace(hypotheses=jax.tree.map(lambda x: x[:, ::-1], state.hypotheses))


def test_the_state_forgets_dead_hypotheses_and_tells_when_it_is_full(subject):
    batch = unpacked(sentences(0, [5, 9, 2, 12]), sentences(1, [12] * 4))
    apply = functools.partial(subject.model.apply, {"params": subject.params})
    state = jax.jit(lambda source: apply(source, 2, 12, method="init_state"))(batch.source)
    step = jax.jit(functools.partial(apply, method="step"))
    for position in range(12):
        ids = np.stack([np.full(4, WORDS[0]), batch.target.ids[:, position]], axis=1)
        logits, state = step(state, ids, np.full(4, position))
        assert (state.overflowed == (position == 11)).all()
        if position < 11:
            np.testing.assert_allclose(logits[:, 1], subject.logits(batch)[:, position], atol=1e-4)
        state = state._replace(hypotheses=jax.tree.map(lambda x: x[:, [1, 1]], state.hypotheses))


def test_a_later_token_changes_no_earlier_logit(subject):
    before, after = (
        subject.logits(unpacked([[2, END]], [[2, 3, word, 4, END]]))[0] for word in (2, 3)
    )
    np.testing.assert_array_equal(before[:3], after[:3])
    assert not np.allclose(before[3], after[3])


def test_padding_packing_and_other_sentences_change_nothing(subject):
    sources, targets = sentences(0, [3, 7, 4, 9, 5, 6]), sentences(1, [8, 2, 5, 3, 7, 4])
    batch = packed(sources, targets, batch_tokens=100)
    assert batch.target.segments.max() > 1
    logits = np.asarray(subject.logits(batch))
    together = {
        len(logits[row][segments == segment]): logits[row][segments == segment]
        for row, segments in enumerate(batch.target.segments)
        for segment in set(segments) - {0}
    }
    for source, target in zip(sources, targets, strict=True):
        alone = subject.logits(unpacked([source], [target]))[0, : len(target)]
        np.testing.assert_allclose(together[len(target)], alone, atol=1e-4)


def test_a_row_of_only_padding_gives_no_nan(subject):
    assert np.isfinite(subject.logits(unpacked([[2, END]], [[3, END]]))).all()


def search(subject, sources, count, **decode):
    inference = Inference(subject.model, VOCABULARY, subject.params, devices(count))
    found = inference.search(sources, subject.config.override({"decode": decode}).decode)
    return [[*ids, END] for _, ids in sorted(found)]


@pytest.mark.parametrize("count", [1, 2, 4])
def test_beam_1_is_greedy(subject, count):
    sources, expected = sentences(0, [2, 5, 3, 7, 4, 6]), []
    for source in sources:
        target = []
        while END not in target:
            logits = subject.logits(unpacked([source], [[*target, END]]))[0, len(target)]
            allowed = (
                [END] if len(target) == len(source) + 2 else [*WORDS, END] if target else WORDS
            )
            target.append(max(allowed, key=np.asarray(logits).__getitem__))
        expected.append(target)
    assert search(subject, sources, count, beam=1, extra_length=3) == expected


@pytest.mark.parametrize("alpha", [0.0, 0.6, 5.0])
def test_a_wide_beam_finds_what_brute_force_finds(subject, alpha):
    sources = sentences(0, [4, 6, 9])
    every = [[*words, END] for n in (1, 2, 3) for words in itertools.product(WORDS, repeat=n)]
    expected = []
    for source in sources:
        batch = unpacked([source] * len(every), every, (len(every), 12))
        log_probs = np.asarray(jax.nn.log_softmax(subject.logits(batch)))
        scores = [
            log_probs[row, range(len(ids)), ids].sum() / ((5 + len(ids)) / 6) ** alpha
            for row, ids in enumerate(every)
        ]
        expected.append(every[np.argmax(scores)])
    assert search(subject, sources, 1, beam=36, max_length=4, length_penalty=alpha) == expected


def test_a_search_that_outgrows_its_room_starts_again_and_finds_the_same(subject, monkeypatch):
    sources, rooms = sentences(0, [2, 5, 3, 7, 4, 6]), []
    expected = search(subject, sources, 1, beam=3, length_penalty=3)
    whole = Inference._search

    def cramped(self, sources, indices, decode, width, length, room):
        rooms.append((room, len(indices)))
        return whole(self, sources, indices, decode, width, length, room if rooms[1:] else 4)

    monkeypatch.setattr(Inference, "_search", cramped)
    assert search(subject, sources, 1, beam=3, length_penalty=3) == expected
    assert rooms[1][1] == len(sources)


@functools.cache
def two_steps(config, count, accumulation, rematerialises=False):
    # A large epsilon keeps Adam from blowing up the rounding in gradients that are nearly zero.
    config = config.override({"train.accumulation": accumulation, "optimizer.epsilon": 1e-3})
    model = build_model(config.model, VOCABULARY.size, rematerialises=rematerialises)
    local = devices(count)
    lengths = np.random.default_rng(0).integers(1, 30, (2, 13))
    batch = packed(sentences(0, lengths[0]), sentences(1, lengths[1]), batch_tokens=1000)
    assert len(batch.labels) % 2 and config.model.dropout
    state, losses = parallel.replicate(new_state(random_params(model), config), local), []
    for step in (1, 2):
        inputs = step_inputs(batch, step, 10, config, local)
        state, metrics = compile_step(model, config, local)(state, *inputs)
        losses.append(parallel.fetch(metrics))
    assert losses[0].tokens == lengths[1].sum()
    return losses, parallel.fetch(state)


@pytest.mark.parametrize("way", [(2, 1), (4, 2), (1, 3, "rematerialised")], ids=str)
def test_devices_and_accumulation_give_the_loss_and_update_of_one(subject, way):
    split, whole = two_steps(subject.config, *way), two_steps(subject.config, 1, 1)
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=2e-5, atol=2e-5), split, whole)


@pytest.mark.parametrize(("variant", "count"), list(zip(itertools.cycle(VARIANTS), [1, 2, 4])))
def test_a_resumed_run_ends_with_the_very_bits(variant, count, tmp_path, monkeypatch):
    config = small(VARIANTS[variant] | {"optimizer.schedule": "cosine", "train.consistency": 0})
    tx.train(config, tmp_path / "whole", devices=len(devices(count)))

    def crash(_, progress):
        if progress.step == 27:
            raise RuntimeError("crash")

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="crash"):
        patch.setattr(_Leader, "step", crash)
        tx.train(config, tmp_path / "broken", devices=count)
    tx.train(config, tmp_path / "broken", devices=count)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")
