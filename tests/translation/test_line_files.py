"""Other systems' translations, and saving our own."""

import json
import re
import subprocess
import sys

import pytest

import tx

SOURCES = ["A dog runs, fast.", "The cat (grey) sleeps!", "Two men play ball in the park."]
TARGETS = [
    "Ein Hund rennt, schnell.",
    "Die (graue) Katze schläft!",
    "Zwei Männer spielen im Park Ball.",
]
THEIRS = ["Ein Hund läuft, schnell.", "", "Zwei Männer spielen Ball im Park."]
METRICS = "--metrics=bleu,chrF,chrF++,TER"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, lines, end="\n"):
        (tmp_path / name).write_bytes("".join(line + end for line in lines).encode())

    write("t.en", SOURCES), write("t.de", TARGETS), write("theirs", THEIRS)
    write("more", ["Ein Hund läuft rasch.", "Die Katze ruht.", "Zwei spielen Ball im Park."])
    return write


@pytest.mark.parametrize("more", [[], ["more"]])
def test_scores_and_signatures_are_those_of_sacrebleus_command(more, cli):
    further = [f"--references={name}" for name in more]
    flags = "evaluate", "--hypotheses=theirs", METRICS, "--json"
    result = json.loads(cli(*flags, "--data.test=t.en,t.de", *further)[1])
    assert json.loads(cli(*flags, "--references=t.de", *further)[1]) == result
    command = sys.executable, "-m", "sacrebleu", "t.de", *more, "-i", "theirs", "-w", "6", "-m"
    theirs = json.loads(subprocess.check_output([*command, "bleu", "chrf", "ter"]))
    theirs.append(json.loads(subprocess.check_output([*command, "chrf", "--chrf-word-order=2"])))
    for name, own in zip(["bleu", "chrf", "ter", "chrf++"], theirs, strict=True):
        assert result[name] == pytest.approx(own["score"], abs=1e-6)
        assert result["signatures"][name] == own["signature"]
    assert result["loss"] is result["seen_in_training"] is None
    assert (
        f"signature.ter {theirs[2]['signature']}\n"
        in cli(*flags[:-1], "--references=t.de", *further)[1]
    )


def test_files_as_people_save_them(files):
    expected = tx.evaluate(test="t.en,t.de", hypotheses="theirs")
    files(
        "saved", ["\ufeff" + THEIRS[0] + " ", "", THEIRS[2].replace("ä", "a\u0308"), "", ""], "\r\n"
    )
    assert tx.evaluate(test="t.en,t.de", hypotheses="saved") == expected
    for name, lines in ("g.en", SOURCES), ("g.de", TARGETS), ("gap", THEIRS):
        files(name, [lines[0], "", *lines[1:], *[""] * (name != "gap")])
    assert tx.evaluate(test="g.en,g.de", hypotheses="gap") == expected
    files("short", THEIRS[:2])
    for test, name in ("t.en,t.de", "short"), ("t.en,t.de", "gap"), ("g.en,g.de", "theirs"):
        with pytest.raises(tx.UserError, match=f"{name} has . lines for . pairs"):
            tx.evaluate(test=test, hypotheses=name)


def test_translations_are_utf_8_whatever_the_pairs_are(tmp_path):
    (tmp_path / "old.de").write_text("\n".join(TARGETS), "cp1252")
    assert tx.evaluate(references="old.de", hypotheses="t.de", encoding="cp1252")["chrf"] == 100


def test_what_is_saved_scores_the_same_again(multilingual, tmp_path, cli):
    result = tx.evaluate(multilingual, output="all", metrics=["ter"], devices=1)
    assert [(own["target"], own["sentences"]) for own in result["sets"].values()] == [
        ("upper", 20),
        ("digits", 20),
    ]
    for name in "bleu", "ter", "loss":
        assert result[name] == pytest.approx(sum(own[name] for own in result["sets"].values()) / 2)
    status, output, _ = cli(
        "evaluate", f"--workdir={multilingual}", "--output=a", "--output=b", "--devices=1"
    )
    assert status == 0 and re.search(f"\\ndigits +{result['sets']['digits']['bleu']:.2f} ", output)
    assert (tmp_path / "a").read_text() + (tmp_path / "b").read_text() == (
        tmp_path / "all"
    ).read_text()
    for names in "all", ["a", "b"], "a,b":
        again = tx.evaluate(multilingual, hypotheses=names, metrics=["ter"])
        assert (again["ter"], again["sets"]["upper"]["chrf"]) == (
            result["ter"],
            result["sets"]["upper"]["chrf"],
        )
    one = tx.evaluate(multilingual, target="digits", devices=1)
    assert one["chrf"] == result["sets"]["digits"]["chrf"]
    fields = "bleu chrf loss sentences signature split chose_checkpoint seen_in_training"
    assert list(one) == fields.split()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--hypotheses=theirs", "Give a --workdir, or --hypotheses with --data.test"),
        ("--hypotheses=theirs --data.test=t.en,t.de --output=t.de", "would overwrite"),
        ("--hypotheses=theirs --references=t.de --output=./theirs", "would overwrite"),
        ("--hypotheses=theirs --hypotheses=more --references=t.de", "one file for each set"),
        (
            "--hypotheses=theirs --data.test=t.en,t.de --data.test=t.en,more --references=more",
            "one set",
        ),
    ],
)
def test_mistakes(flags, message, cli, tmp_path):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, _, messages = cli("evaluate", *flags.split())
    assert status == 1 and message in messages
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}
