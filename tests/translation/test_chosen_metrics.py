"""A plug-in's metric in an evaluation."""

import json

import jax.numpy as jnp
import numpy as np
import pytest

import tx
from tx.data.prepared import read_corpus
from tx.storage.workdir import Workdir
from tx.translation import evaluator

pytestmark = pytest.mark.usefixtures("registry")

PLUGIN = """
import tx

def tiny(sources, translations, references, beam=1, scale=1.0):
    return len(sources) * beam * scale / 1e5

tx.register("metric", "tiny", tiny)
"""


def test_a_metric_gets_aligned_lists_and_adds_one_field(trained):
    calls = []

    def spoiler(sources, translations, references):
        for each in sources, translations, references:
            each.clear()
        return np.float32(0.5)

    def spy(sources, translations, references, offset=1):
        calls.append((sources, translations, references))
        return jnp.array(offset)

    tx.register("metric", "spoiler", spoiler)
    tx.register("metric", "spy", spy)
    result = tx.evaluate(trained, metrics=["spoiler", "bleu", "spy"], offset=3, devices=1)
    assert result.pop("signatures")["spy"] == "nrefs:1|offset:3|plugin:spy"
    assert json.loads(json.dumps(result)) == tx.evaluate(trained, devices=1) | {
        "spoiler": 0.5,
        "spy": 3,
    }
    sources, targets = map(list, zip(*Workdir(trained).read_pairs("test"), strict=True))
    assert calls == [(sources, tx.load(trained, devices=1).translate(sources), targets)]


def test_the_command_takes_a_metrics_settings_and_prints_enough_digits(trained, tmp_path, cli):
    (plugin := tmp_path / "tiny.py").write_text(PLUGIN)
    flags = "evaluate", f"--workdir={trained}", "--devices=1", f"--plugin={plugin}"
    usual = cli(*flags)[1].splitlines()
    lines = cli(*flags, "--metrics=chrf,tiny", "--custom.beam=7", "--custom.scale=2")[
        1
    ].splitlines()
    assert lines[:-2] == [*usual[:2], "tiny       0.0014", *usual[2:]]
    assert lines[-2].startswith("signature.chrf nrefs:1|case:mixed|eff:yes|nc:6|nw:0|")
    assert lines[-1] == "signature.tiny nrefs:1|beam:7|scale:2|plugin:tiny"
    assert tx.evaluate(trained, metrics="tiny", beam=1, devices=1)["tiny"] == 1e-4
    assert "Name that in --metrics" in cli(*flags, "--custom.scale=2")[2]


def test_further_references_go_to_metrics_that_ask_and_unseen_pairs_get_a_score(trained, tmp_path):
    def both(sources, translations, references, further_references, tokenizer):
        assert tokenizer == "zh" and further_references == [["x", None, "z"][-len(sources) :]]
        return len(sources)

    tx.register("metric", "both", both)
    tx.register("metric", "one", lambda sources, translations, references: 1)
    run = Workdir(trained)
    pairs = [
        next(read_corpus(run.read_config().data).training_pairs()),
        *run.read_pairs("test")[:2],
    ]
    (test := tmp_path / "test.jsonl").write_text("\n".join(map(json.dumps, pairs)))
    (more := tmp_path / "more.txt").write_text("x\n\nz\n")
    with pytest.warns(tx.TxWarning) as caught:
        result = tx.evaluate(trained, test, references=[more], metrics=["both", "one"], devices=1)
    assert (result["both"], result["both_unseen"], result["one_unseen"]) == (3, 2, 1)
    unseeing = [str(each.message) for each in caught if "further_references" in str(each.message)]
    assert len(unseeing) == 1 and "metric one" in unseeing[0]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"metrics": ["blue"]}, "There is no metric blue. Did you mean bleu"),
        ({"metrics": ["loss"]}, "cannot be called loss"),
        ({"metrics": ["bleu_unseen"]}, "cannot be called bleu_unseen"),
        ({"metrics": [len]}, "takes names"),
        ({"custom.nothing": 1}, "no setting custom.nothing"),
        ({"gamma": 1.0}, "belongs to the loss focal"),
    ],
)
def test_mistakes_are_refused_before_decoding(keywords, message, trained, monkeypatch):
    monkeypatch.delattr(evaluator, "run_on_sets")
    for name in "loss", "bleu_unseen":
        tx.register("metric", name, lambda sources, translations, references: 1)
    tx.register("loss", "focal", lambda logits, labels, smoothing, gamma=2.0: 0)
    with pytest.raises(tx.UserError, match=message):
        tx.evaluate(trained, **keywords)


@pytest.mark.parametrize("result", [None, "0.5", True, float("nan"), [1.0], np.ones(2)], ids=repr)
def test_a_result_that_is_no_number_is_refused(result, trained):
    tx.register("metric", "odd", lambda sources, translations, references: result)
    with pytest.raises(tx.UserError, match="The metric odd gave .* one finite number"):
        tx.evaluate(trained, metrics=["odd"], devices=1)
