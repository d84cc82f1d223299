import json
import re
import subprocess
import sys

import numpy as np
import pytest
import scipy.stats

import tx
from tx.config import Config
from tx.evaluation import significance
from tx.evaluation.counts import CountedBleu, counted
from tx.evaluation.metrics import corpus_score, scorer, signature
from tx.reports.comparison import Comparison
from tx.reports.differences import LEVEL, Measured
from tx.reports.differences import tested as rows_of
from tx.reports.systems import System, possible_comparisons
from tx.translation.chosen_metrics import chosen_metrics
from tx.translation.scored_pairs import ScoredPairs

BLEU = CountedBleu("none")


def references(random, count):
    return [
        " ".join(f"w{i}" for i in random.integers(50, size=random.integers(5, 15)))
        for _ in range(count)
    ]


def garbled(random, lines, rate):
    return [" ".join("x" if random.random() < rate else w for w in line.split()) for line in lines]


def comparison(lines, *systems, metrics=()):
    measured = [
        Measured(str(i), {}, 1, seeds, [1.0] * len(seeds), [1.0] * len(seeds))
        for i, seeds in enumerate(systems)
    ]
    pairs = ScoredPairs("test", [(line, line) for line in lines], [lines], "none")
    return Comparison(
        "test", len(lines), "", rows_of(measured, [pairs], chosen_metrics(metrics, Config())), []
    )


@pytest.mark.parametrize("seed", range(20))
def test_summed_counts_give_sacrebleus_scores_for_short_blank_and_missing_lines(seed):
    random = np.random.default_rng(seed)

    def lines():
        return ["".join(random.choice(list("ab ,学"), random.integers(25))) for _ in range(6)]

    ours, given = lines(), [lines(), [line or None for line in lines()]][: 1 + seed % 2]
    others = ((name, "") for name in ("chrf", "chrf++", "ter"))
    for name, tokenizer in *others, *(("bleu", each) for each in ("13a", "zh", "char")):
        metric, theirs = counted(name, tokenizer), scorer(name, tokenizer)
        expected = theirs.corpus_score(ours, given).score
        assert significance.score(metric, metric.counts(ours, given)) == pytest.approx(expected)
        assert corpus_score(name, ours, given, tokenizer) == pytest.approx(expected)
        assert signature(name, given, tokenizer) == str(theirs.get_signature())


def test_seeds_against_an_imported_model_get_the_one_sample_test():
    random = np.random.default_rng(0)
    lines = references(random, 50)
    fixed, *seeds = (garbled(random, lines, rate) for rate in (0.3, 0.2, 0.25, 0.22))
    systems = [
        Measured("imported", {}, 1, [fixed], [1.0], [0.0], kind="imported"),
        Measured("tuned", {}, 1, seeds, [1.0] * 3, [1.0] * 3),
    ]
    pairs = ScoredPairs("test", [(line, line) for line in lines], [lines], "none")
    imported, tuned = rows_of(systems, [pairs], chosen_metrics((), Config()))
    expected = scipy.stats.ttest_1samp(tuned.bleu.values, imported.bleu.mean).pvalue
    assert tuned.difference.p_seeds == pytest.approx(expected)


def test_scores_intervals_and_p_values_are_those_of_sacrebleus_command(tmp_path):
    random = np.random.default_rng(0)
    lines = references(random, 203)
    systems = [garbled(random, lines, rate) for rate in (0.3, 0.28, 0.25)]
    for name, text in zip("rabc", [lines, *systems], strict=True):
        (tmp_path / name).write_text("\n".join(text) + "\n")

    def command(*flags):
        arguments = "r", "-i", "a", "b", "c", "-tok", "none", "-q", *flags
        program = sys.executable, "-m", "sacrebleu"
        return subprocess.check_output([*program, *arguments], cwd=tmp_path, encoding="utf-8")

    rows = comparison(lines, *([system] for system in systems), metrics=["ter"]).systems
    metrics = "-m", "bleu", "chrf", "ter"
    table = command("--paired-bs", *metrics, "-f", "text", "-w", "4")
    expected = np.array(re.findall(r"([\d.]+) \([\d.]+ ± ([\d.]+)\)", table), float)
    ours = [(figure.mean, figure.margin) for row in rows for figure in row.metrics.values()]
    np.testing.assert_allclose(ours, expected, atol=1e-4)
    tests = json.loads(command("--paired-ar", *metrics, "-f", "json"))[1:]
    for name, title in ("bleu", "BLEU"), ("chrf", "chrF2"):
        p_values = [theirs[title]["p_value"] for theirs in tests]
        gains = [row.differences[name] for row in rows[1:]]
        assert [gain.uncorrected_p_sentences for gain in gains] == pytest.approx(p_values)
        assert [gain.p_sentences for gain in gains] == significance.holm(p_values)
    for row, theirs in zip(rows[1:], tests, strict=True):  # Edits tie, and we count the ties.
        assert 0 <= row.differences["ter"].uncorrected_p_sentences - theirs["TER"]["p_value"] < 0.03


def test_a_plugins_metric_is_tested_as_a_built_in_one_is(registry):
    """BLEU as a black box, and a mean over sentences, for which the jackknife is exact."""
    tx.register("metric", "black_box", lambda s, ours, given: corpus_score("bleu", ours, [given]))
    tx.register("metric", "spoilt", lambda s, ours, _: -np.mean([x.count("x") for x in ours]))
    random = np.random.default_rng(0)
    lines = references(random, 40)
    systems = [garbled(random, lines, rate) for rate in (0.3, 0.25)]
    first, other = comparison(lines, *([s] for s in systems), metrics="black_box,spoilt").systems
    boxed, own = other.differences["black_box"], other.differences["bleu"]
    assert boxed.gain == pytest.approx(own.gain) and 0.01 < own.p_sentences < 0.9
    assert boxed.p_sentences == pytest.approx(own.p_sentences, abs=0.03)
    assert boxed.margin == pytest.approx(own.margin, rel=0.15)
    counts = [[line.count("x") for line in system] for system in systems]
    exact = scipy.stats.permutation_test(
        counts, lambda a, b, axis: (a - b).mean(axis), permutation_type="samples", random_state=0
    )
    assert other.differences["spoilt"].p_sentences == pytest.approx(exact.pvalue, abs=0.03)


def test_equal_systems_are_called_different_as_rarely_as_the_level_says():
    """600 experiments of two systems against a third, all drawn alike, with 1 and 3 seeds."""
    random = np.random.default_rng(0)
    lines = references(random, 80)
    pool = np.array([BLEU.counts(garbled(random, lines, 0.2), [lines]) for _ in range(200)])

    def system(seeds):
        return [pool[random.integers(200, size=80), np.arange(80)] for _ in range(seeds)]

    by_sentences, by_seeds = [], []
    for _ in range(600):
        first, *others = system(3), system(3), system(1)
        p_values = [
            significance.sentences_p(BLEU, np.mean(first, 0), np.mean(o, 0), 99) for o in others
        ]
        by_sentences.append([*p_values, min(significance.holm(p_values))])
        scores = ([significance.score(BLEU, seed) for seed in side] for side in (first, others[0]))
        by_seeds.append(significance.seeds_p(*scores))
    rates = [*np.mean(np.less(by_sentences, LEVEL), axis=0), np.mean(np.less(by_seeds, LEVEL))]
    print("False findings: equal seeds, unequal seeds, either after Holm, by seeds:", rates)
    assert all(0.01 < rate < 0.075 for rate in rates)


def test_repeated_sources_raise_no_false_findings():
    """600 experiments on 40 sources, of which a quarter come five times."""
    random = np.random.default_rng(0)
    lines = references(random, 40)
    pool = np.array([BLEU.counts(garbled(random, lines, 0.2), [lines]) for _ in range(200)])
    sources, p_values = np.repeat(np.arange(40), [5, 1, 1, 1] * 10), []
    for _ in range(600):
        systems = [pool[random.integers(200, size=40), np.arange(40)][sources] for _ in range(2)]
        grouped = [significance.by_source(system, sources) for system in systems]
        p_values.append([significance.sentences_p(BLEU, *each, 99) for each in (grouped, systems)])
    by_source, by_pair = np.mean(np.less(p_values, LEVEL), axis=0)
    print("False findings when resampling sources, and pairs:", by_source, by_pair)
    assert 0.01 < by_source < 0.075 < by_pair


def test_one_pair_given_fifty_times_is_no_evidence():
    lines = ["the kettle is very hot now" + "!" * (i % 3) for i in range(50)]
    result = comparison(lines, [["the kettle is very cold"] * 50], [lines])
    assert result.systems[1].difference.p_sentences == 1


@pytest.mark.parametrize("is_alone", [True, False], ids=["among its rivals", "against a run"])
def test_the_best_of_six_equal_points_is_seldom_called_better(is_alone):
    random, found = np.random.default_rng(0), []
    alone = [System("", [], leads=6), *[System("", [])] * 5]
    systems = alone if is_alone else [System("", []), System("", [], stands_for=6)]
    unseen = possible_comparisons(systems) - (len(systems) - 1)
    for _ in range(500):
        best, *rivals = sorted(random.normal(size=(6, 5)).tolist(), key=sum, reverse=True)
        others = rivals if is_alone else [random.normal(size=5).tolist()]
        p_values = [significance.seeds_p(best, other) for other in others]
        found.append([min(significance.holm(p_values, n)) < LEVEL for n in (unseen, 0)])
    corrected, naive = np.mean(found, axis=0)
    print("False findings, with and without the correction for choosing:", corrected, naive)
    assert corrected < LEVEL < naive


def test_outputs_that_are_equal_or_differ_in_one_sentence_are_within_noise():
    random = np.random.default_rng(0)
    output = garbled(random, lines := references(random, 50), 0.3)
    _, same, nearly = comparison(lines, [output], [output], [lines[:1] + output[1:]]).systems
    assert nearly.difference.bleu > 0
    assert same.difference.uncorrected_p_sentences == nearly.difference.uncorrected_p_sentences == 1


@pytest.mark.parametrize(
    ("rates", "verdict", "words"),
    [
        ([0.1], "needs seeds", "stands out from the test set's noise. One seed can't tell"),
        ([0.1, 0.1, 0.1], "better", "stands out from the seeds' noise: it is better"),
        ([0.5, 0.5, 0.5], "worse", "BLEU below 0."),
        ([0.02, 0.1, 0.45], "within noise", "stands out from the test set's noise, and is within"),
    ],
)
def test_a_difference_must_stand_out_from_both_noises(rates, verdict, words):
    random = np.random.default_rng(0)
    lines = references(random, 100)
    first, other = ([garbled(random, lines, rate) for rate in side] for side in ([0.3] * 3, rates))
    result = comparison(lines, first, other)
    assert result.systems[1].difference.verdict == verdict and words in str(result)


def test_welch_and_holm():
    a, b = [30.1, 30.9, 30.4], [31.0, 32.5]
    assert significance.seeds_p(a, b) == pytest.approx(
        scipy.stats.ttest_ind(a, b, equal_var=False).pvalue
    )
    assert significance.seeds_p([100.0] * 2, [100.0] * 3) == 1
    assert significance.holm([0.04, None, 0.01, 0.03, 0.6]) == pytest.approx(
        [0.09, None, 0.04, 0.09, 0.6]
    )
