"""Shapes follow from the device, they change no translation, and the host stays out of the way."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import tx
from tests.runs import small
from tx.contract.subject import Subject
from tx.contract.toys import sentences
from tx.runtime import batching, cache_writes
from tx.runtime.batching import Batching, free_memory
from tx.storage.workdir import Workdir
from tx.translation import inference
from tx.translation.inference import Inference

GB = 10**9
HUGE = {"d_model": 2048, "d_ff": 8192, "heads": 32, "encoder_layers": 24, "decoder_layers": 24}


def on(platform, limit, in_use=0, devices=1, model=None, **decode):
    stats = {"bytes_limit": limit, "bytes_in_use": in_use}
    memory = free_memory((SimpleNamespace(platform=platform, memory_stats=lambda: stats),))
    config = tx.preset("base").override({"model": model or {}, "decode": decode})
    return Batching(platform, devices, memory, (config.model,), 37_000, True, 1.0, config.decode)


def plan(sizes, lengths):
    width = sizes.source_width(max(lengths))
    return sizes.search(len(lengths), width, sizes.cache_length(lengths, width + 50), width + 50)


def slots(sizes, count, length=20):
    return plan(sizes, [length] * count).sizes[0].slots


@pytest.mark.parametrize("platform", ["gpu", "tpu"])
def test_an_accelerator_takes_as_many_sentences_as_fit_in_few_shapes(platform):
    large, little = on(platform, 60 * GB), on(platform, 16 * GB, 12 * GB)
    assert slots(large, 1000) >= 1000 > slots(little, 1000) >= 32
    assert plan(large, [20] * 1000).group >= 64 and slots(large, 1000, length=200) >= 256
    assert slots(on(platform, 60 * GB, beam=1), 4000) >= 2000
    assert slots(on(platform, 60 * GB, devices=8), 1000) < 1000
    assert slots(on(platform, 60 * GB, batch_size=48), 1000) == 48
    assert slots(large, 1) == 1 == large.pairs(1, 64) and large.pairs(1000, 64) >= 200
    assert len({large.source_width(length) for length in range(1, 257)}) == 2
    assert len({plan(large, [20] * count) for count in range(1, 4097, 7)}) <= 5
    assert len(plan(large, [20] * 1000).sizes) == 1


def test_three_billion_parameters_in_bfloat16_leave_room_to_validate_on_16_gb():
    sizes = on("tpu", 16 * GB, 11 * GB, model=HUGE, beam=1, precision="bfloat16")
    ((count, cache_length, _),) = plan(sizes, [20] * 1000).sizes
    keys_and_values = count * (64 + cache_length) * 24 * 2 * 2048 * 2
    assert count >= 32 and keys_and_values < 2.5 * GB


def test_a_cpu_keeps_a_wide_models_batches_large_for_long_sentences_too():
    for length in 20, 250:
        found = plan(on("cpu", 0), [length] * 100)
        assert found.sizes[0].slots >= 16 and found.group_tokens >= max(length, 192)


def test_a_batch_size_that_an_earlier_release_stored_unasked_is_unset():
    old = Path(__file__).parents[1] / "format_2" / "run"
    assert json.loads((old / "config.json").read_text())["decode"]["batch_size"] == 32
    assert Workdir(old).read_config().decode.batch_size is None
    stored = small({"decode.batch_size": 48}).to_dict()
    assert tx.config.from_stored(stored).decode.batch_size == 48
    del stored["decode"]["precision"]
    assert tx.config.from_stored(stored).decode.batch_size is None
    assert tx.config.from_stored(stored, ["decode.batch_size"]).decode.batch_size == 48


def test_a_cpu_reads_fewer_pairs_at_once_with_a_larger_vocabulary():
    each = (replace(on("cpu", None), vocab_size=size) for size in (6144, 32_000, 256_000))
    assert [sizes.pairs(1000, 32) for sizes in each] == [48, 9, 6]


def test_a_batch_size_that_an_earlier_release_was_given_stays(tmp_path):
    old = shutil.copytree(Path(__file__).parents[1] / "format_1" / "run", tmp_path / "run")
    origin = json.loads((old / "tx-run.json").read_text()) | {"given": ["decode.batch_size"]}
    (old / "tx-run.json").write_text(json.dumps(origin))
    assert Workdir(old).read_config().decode.batch_size == 32


@pytest.fixture
def pairs(trained):
    return list(zip(*Workdir(trained).read_pairs("valid"), strict=True))


def test_running_out_of_memory_leads_to_smaller_batches(trained, pairs, monkeypatch):
    expected, run, tried, most = tx.load(trained, devices=1).score(*pairs), Inference._run, [], 1

    def cramped(self, call, precision):
        tried.append(call.together)
        if call.together > most:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 GiB")
        return run(self, call, precision)

    monkeypatch.setattr(Inference, "_run", cramped)
    translator = tx.load(trained, devices=1)
    assert translator.score(*pairs, batch_size=4) == pytest.approx(expected, abs=1e-4)
    assert tried[:4] == [4, 2, 1, 1]
    tried.clear()
    found = translator.translate(pairs[0], batch_size=4)
    assert set(tried) == {1}  # It remembers.
    most = 48
    assert found == tx.load(trained, devices=1).translate(pairs[0])
    most = 0
    tried.clear()
    with pytest.raises(tx.UserError, match="out of memory"):
        tx.load(trained, devices=1).translate(pairs[0])
    assert tried == [8, 4, 2, 1]


def test_the_devices_have_their_next_work_before_the_host_fetches(trained, pairs, monkeypatch):
    events, run, fetched = [], Inference._run, inference._fetched
    monkeypatch.setattr(Inference, "_run", lambda *a: events.append("run") or run(*a))
    monkeypatch.setattr(inference, "_fetched", lambda *a: events.append("fetch") or fetched(*a))
    tx.load(trained, devices=1).score(pairs[0][:4], pairs[1][:4], batch_size=1)
    assert events == ["run", "run", "run", "fetch", "run", "fetch", "fetch", "fetch"]


@pytest.mark.parametrize(
    ("variant", "decode"),
    [
        ({"model.positions": "relative"}, {"nbest": 2, "beam": 3}),
        *(
            pytest.param(*each, marks=pytest.mark.slow)
            for each in [
                ({"model.attention": "local", "model.window": 2, "model.positions": "rotary"}, {}),
                ({"model.attention": "linear", "model.positions": "learned"}, {"beam": 2}),
                ({}, {"no_repeat_ngram": 3}),
                ({"model.kv_heads": 1}, {"sample": True, "beam": 1}),
                ({"model.arch": "lstm"}, {}),
            ]
        ),
    ],
)
def test_the_ways_of_a_wide_model_change_no_translation(variant, decode, monkeypatch):
    """Packed rows, and caches so short that sentences wait for longer ones, or start again."""
    subject, sources = Subject(small(variant)), sentences(0, [2, 9, 3, 30, 4, 6, 17] * 6)
    decode = decode | {"extra_length": 3, "length_penalty": 5.0}
    expected = subject.candidates(sources, **decode)
    monkeypatch.setattr(batching, "_WIDE_MODEL", 1)
    monkeypatch.setattr(batching, "_CPU_ROWS", 48)
    monkeypatch.setattr(Batching, "cache_length", lambda *_: 24)
    found = subject.candidates(sources, **decode)
    assert len({tuple(best.ids) for best, *_ in expected}) > 3
    for own, usual in zip(found, expected, strict=True):
        assert [each.ids for each in own] == [each.ids for each in usual]
        assert [each.score for each in own] == pytest.approx([x.score for x in usual], abs=1e-4)


@pytest.mark.parametrize("write", [cache_writes._scattered, cache_writes._blended])
@pytest.mark.parametrize("axis", [2, 3])
def test_each_platform_writes_the_same_into_a_cache(write, axis):
    random = np.random.default_rng(0)
    cache, new = random.random((2, 7, 3, 4), "f"), random.random((2, 2, 3, 4), "f")
    expected, is_place = cache.copy(), np.zeros((2, 2, 7), bool)
    for sentence, hypothesis, place in (0, 0, 5), (0, 1, 0), (1, 1, 6):
        is_place[sentence, hypothesis, place] = True
        expected[sentence, place] = new[sentence, hypothesis]
    found = jax.jit(write, static_argnums=3)(np.moveaxis(cache, 1, axis), new, is_place, axis)
    np.testing.assert_array_equal(found, np.moveaxis(expected, 1, axis))
