from pathlib import Path

import pytest

import tx
from tx.sweeps.space import Range, as_json, parse_space, read_space

EXAMPLES = sorted(Path(__file__).parents[2].glob("experiments/sweeps/*.toml"))


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("model.dropout", "0.1, 0.30,0.3,", [0.1, 0.3]),
        ("model.dropout", "[0, 0.1]", [0.0, 0.1]),
        ("model.dropout", 0.2, [0.2]),
        ("model.heads", range(1, 3), [1, 2]),
        ("model.d_k", "null,8", [None, 8]),
        ("optimizer.name", "Adam,MUON", ["adam", "muon"]),
        ("data.train", '["a.en,a.de", ["b.tsv", "c.tsv"]]', [("a.en,a.de",), ("b.tsv", "c.tsv")]),
        ("data.valid", "demo:valid,demo:test", ["demo:valid", "demo:test"]),
        ("model.d_ff", "8:64", Range(8, 64, log=False)),
        ("optimizer.learning_rate", "LOG: 1e-4 : 1e-2", Range(1e-4, 1e-2, log=True)),
    ],
)
def test_values(name, values, expected):
    space = parse_space({name: values})
    assert space == {name: expected} == parse_space(as_json(space))


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("model.dropuot", "0.1", "Did you mean model.dropout"),
        ("model.dropout", "0.1;0.2", "must be a number"),
        ("model.dropout", "0.1,1.5", "must be below 1"),
        ("model.dropout", "", "no values"),
        ("model.dropout", "[0.1,", "not a JSON array"),
        ("model.heads", "1.5:4", "whole number"),
        *(
            ("model.dropout", text, "no range")
            for text in ("0.3:0.1", "log:0:0.1", "log:0.1", "0:0.5:0.1", ":0.5")
        ),
    ],
)
def test_mistakes(name, values, message):
    with pytest.raises(tx.UserError, match=message):
        parse_space({name: values})


@pytest.mark.parametrize(
    "text", ['"model.heads" = [1, 2]', "model.heads = '1,2'", "\ufeff[Model]\r\nHeads = [1, 2]\r\n"]
)
def test_a_space_file_in_any_of_tomls_ways(text, tmp_path):
    (path := tmp_path / "space.toml").write_bytes(text.encode())
    assert read_space(path) == {"model.heads": [1, 2]}


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_the_command_in_each_example_lists_its_trials(path, cli, monkeypatch):
    monkeypatch.chdir(path.parents[2])
    (command,) = (line for line in path.read_text().splitlines() if "tx sweep" in line)
    status, output, _ = cli(*command.split()[2:], "--dry_run")
    assert status == 0
    assert output.count("waiting") == (24 if "--trials" in command else 18)
