import re
from types import SimpleNamespace

import jax
import pytest

import tx
from tests.runs import small, train_flags
from tx.models import param_shapes, parameter_counts
from tx.runtime import hardware
from tx.training.memory import check_fits, check_may_fit
from tx.training.state import state_for


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model.d_model": 10**6}, r"needs at least [\d,.]+ GB of memory, and .* has [\d,.]+ GB"),
        ({"model.encoder_layers": 2 * 10**9}, r"needs at least [\d,.]+ GB"),
        ({"model.decoder_layers": 5000}, "--model.decoder_layers=5000 is too deep"),
    ],
)
def test_a_model_that_is_too_large_is_refused_before_the_corpus_is_read(
    changes, words, cli, tmp_path
):
    status, _, said = cli(*train_flags(tmp_path / "run", changes | {"data.train": "absent.tsv"}))
    assert status == 1 and re.search(words, said) and not (tmp_path / "run").exists()


def test_a_vocabulary_that_the_corpus_will_make_smaller_is_no_reason_to_refuse():
    check_may_fit(
        config := small({"data.vocab_size": 2 * 10**9, "model.d_model": 512}), tx.devices()
    )
    with pytest.raises(tx.UserError, match="needs at least"):
        check_fits(config, tx.devices())


@pytest.mark.parametrize("arch", ["transformer", "lstm"])
def test_a_deep_model_is_counted_exactly_from_shallow_ones(arch, monkeypatch):
    monkeypatch.setattr("tx.models.building._MOST_TRACED_LAYERS", 3)
    config = small({"model.arch": arch, "model.encoder_layers": 5})
    traced = sum(leaf.size for leaf in jax.tree.leaves(param_shapes(tx.build_model(config))))
    assert parameter_counts(config) == (traced, traced)


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_an_accelerators_own_limit_decides_and_what_fits_is_not_refused(optimizer):
    def gpu(limit, count=1):
        stats = {"bytes_limit": limit}
        card = {"platform": "gpu", "device_kind": "A1", "process_index": 0}
        return (SimpleNamespace(**card, memory_stats=lambda: stats),) * count

    config = small({"optimizer.name": optimizer})
    shapes = param_shapes(tx.build_model(config))
    state = jax.eval_shape(lambda params: state_for(config, params), shapes)
    state_and_gradients = sum(4 * x.size for x in jax.tree.leaves((state, shapes)))
    check_fits(config, gpu(state_and_gradients))
    with pytest.raises(tx.UserError, match="JAX's share of the A1 has"):
        check_fits(config, gpu(state_and_gradients * 3 // 4))
    check_fits(config, gpu(state_and_gradients // 2, count=4))
    with pytest.raises(tx.UserError, match="JAX's share of the A1 has"):
        check_fits(config.override({"train.shard": "nothing"}), gpu(state_and_gradients // 2, 4))


def test_a_model_that_is_too_large_to_load_is_refused(trained, tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("1000\n")
    monkeypatch.setattr(hardware, "_CONTAINER_LIMITS", [tmp_path / "memory.max"])
    monkeypatch.setattr(hardware, "swap", lambda: 0)
    with pytest.raises(tx.UserError, match="Loading .* needs at least"):
        tx.load(trained, devices=1)


def test_frozen_parameters_are_not_said_to_be_trained(trained, tmp_path, capsys):
    changes = {"train.init_from": trained, "train.freeze": ["embedding"], "train.steps": 1}
    model = tx.train(small(changes), tmp_path, devices=1)
    frozen, said = model.params["embedding"].size, capsys.readouterr().err
    assert f"Training {tx.count_parameters(model.config) - frozen:,} parameters" in said
    assert f"Another {frozen:,} are frozen" in said
