"""The table and the figure for a paper."""

import csv
import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

import tx

SETS = ["news.tsv", "talks.tsv@name=TED_50% & more"]
ODD = r"#1 [a] {b} ~c^ $d \e <é>"


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("paper")
    lines = [" ".join(random.choice(list("abcdefghijklmnop"), 8)) for _ in range(60)]
    for name, own in ("news", lines[:40]), ("talks", lines[40:]):
        (folder / f"{name}.tsv").write_text("".join(f"{x}\t{x}\n" for x in own))

    def output(name, rate):
        spoilt = (" ".join("x" if random.random() < rate else w for w in x.split()) for x in lines)
        (folder / name).write_text("\n".join(spoilt))
        return folder / name

    systems = {
        "Baseline": [output(f"base{seed}", 0.3) for seed in range(3)],
        "Ours": [output(f"ours{seed}", 0.05) for seed in range(3)],
        ODD: [folder / "base0", folder / "base1"],
    }
    return tx.compare(systems, [f"{folder}/{spec}" for spec in SETS], metrics=["ter", "chrf++"])


def test_the_table_has_systems_by_sets_with_spreads_bold_and_marks(comparison):
    table = comparison.format("latex")
    assert table.count(r"\begin{tabular}{lllllll}") == table.count(r"\toprule") == 1
    assert re.findall(r"\\multicolumn\{2\}\{c\}\{(.*?)\} ", table) == [
        "news",
        r"TED\_50\% \& more",
        "mean",
    ]
    baseline, ours, odd = table.partition("\\midrule\n")[2].splitlines()[:3]
    assert ours.count(r"\textbf") == ours.count(r"\ddagger") == baseline.count(r"\pm") == 6
    assert "textbf" not in baseline + odd and "dagger" not in baseline + odd
    ter = comparison.sets["news"].systems[1].metrics["ter"]
    assert ours.startswith(rf"Ours & \textbf{{{ter.mean:.2f}}}$^\ddagger_{{\pm {ter.spread:.2f}}}$")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_it_compiles(comparison, tmp_path):
    start = r"\documentclass{article}\usepackage{booktabs}\textwidth16cm\begin{document}"
    (tmp_path / "paper.tex").write_text(
        f"{start}\n{comparison.format('latex')}\n\\end{{document}}", "utf-8"
    )
    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "paper"], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0 and b"Overfull" not in done.stdout, done.stdout


def test_the_whole_is_the_mean_of_the_sets_and_a_lower_ter_is_better(comparison):
    whole, *sets = (each.systems[1] for each in (comparison, *comparison.sets.values()))
    assert whole.metrics["ter"].mean == pytest.approx(
        np.mean([s.metrics["ter"].mean for s in sets])
    )
    gain = whole.difference
    assert (gain.metric, gain.verdict) == ("ter", "better") and gain.gain < 0 < gain.bleu
    assert "mean TER below Baseline" in str(comparison) and "news chrF++" in comparison.format(
        "markdown"
    )
    rows = list(csv.DictReader(comparison.format("csv").splitlines()))
    assert [row["set"] for row in rows[::3]] == ["mean", *comparison.sets]
    assert (
        float(rows[4]["ter"]) == comparison.to_dict()["sets"]["news"]["systems"][1]["ter"]["mean"]
    )


def test_a_file_stands_in_for_a_run(multilingual, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tx.evaluate(multilingual, output=["a", "b"], devices=1)
    status, output, _ = cli("compare", "Saved=a,b", f"k=2={multilingual}", "--json", "--devices=1")
    for own in json.loads(output)["sets"].values():
        saved, run = own["systems"]
        assert (status, saved["name"], run["name"]) == (0, "Saved", "k=2")
        assert saved["chrf"] == run["chrf"] and saved["loss"] is None is not run["loss"]
        assert (run["difference"]["p_sentences"], run["difference"]["p_seeds"]) == (1, None)
    assert cli("compare", "b", multilingual, "--data.target=digits", "--devices=1")[0] == 0
    shutil.copy("a", "upper"), shutil.copy("b", "digits")
    same, other = tx.compare(["a", "b"], references="upper").systems
    assert same.chrf.mean == 100 and other.differences["chrf"].p_sentences < 0.01
    for operands, message in [
        (["a", "b"], "Give --data.test or --references"),
        (["digits,upper", multilingual], "digits is named for the set digits, but stands"),
        (["a", multilingual], "a has 20 lines for 40 pairs (upper, digits)"),
        (["X=a", "X=a", "b"], "must be different"),
    ]:
        assert message in cli("compare", *operands)[2]


def test_curves_as_pdf_and_svg(multilingual, swept, tmp_path):
    for folder, curves in (
        (multilingual, {"upper", "digits", "mean"}),
        (swept, {"learning_rate 0.02"}),
    ):
        pdf = tx.report(folder, tmp_path / "curves.PDF").read_bytes()
        assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf and b"/Subtype /Image" not in pdf
        svg = ElementTree.parse(tx.report(folder, tmp_path / "curves.svg"))
        assert {f"curve-{name}" for name in curves} <= {each.get("id") for each in svg.iter()}


def test_the_page_shows_each_set(multilingual, tmp_path):
    page = tx.report(multilingual, tmp_path / "page.html", devices=1).read_text("utf-8")
    valid = tx.load(multilingual).config.data.valid
    for name, own in tx.evaluate(multilingual, valid, metrics=["ter"], devices=1)["sets"].items():
        assert f"Translations: {name}" in page and f"<td>{own['ter']:.2f}</td>" in page
    assert "Validation TER, greedy" in page and "Also logged" not in page
