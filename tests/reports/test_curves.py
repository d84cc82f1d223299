"""What a run's page makes of the log's further figures."""

import json
import re
import shutil

import pytest

import tx
from tx.reports.run_curves import further_curves, layer_curves, training_curves

NAME = "<img src=x onerror=alert(1)> $\\frac{ {{ 7 * 7 }}"


def texts(chart):
    return re.findall(r"<text[^>]*>([^<]*)</text>", chart.svg)


def curves(chart):
    """The points of each curve, from left to right. Grid lines have two, and are left out."""
    paths = re.findall(r'<path d="([^"]*)" clip-path', chart.svg)
    points = [re.findall(r"[ML] ([-\d.]+) ([-\d.]+)", path) for path in paths]
    return [[(float(x), float(y)) for x, y in each] for each in points if len(each) > 2]


@pytest.mark.parametrize("layers", [2, 48])
def test_every_layer_has_a_curve_and_frozen_ones_are_named(layers):
    parts = {f"encoder_{i}": 0.0 for i in range(layers)} | {"embedding": 3.0}
    parts |= {f"decoder_{i}": 1.0 + i for i in range(layers)}
    log = [
        {"step": step} | {f"update_norm/{p}": x * size for p, x in sorted(parts.items())}
        for step, size in enumerate([0.001, 0.1, 0.01], 1)
    ]
    (chart,) = layer_curves(log)
    assert len(curves(chart)) == layers + 1
    for (_, low), (_, high), (_, middle) in curves(chart):
        assert middle == pytest.approx((low + high) / 2, abs=0.01)  # As on a logarithmic scale.
    names = [text for text in texts(chart) if "_" in text or text == "embedding"]
    assert len(names) <= 4 and names[:2] == ["embedding", "decoder_0"]
    assert names[-1] == f"decoder_{layers - 1}"
    assert chart.note.endswith(f": encoder_0 to encoder_{layers - 1}.")
    assert "0.01" in texts(chart) and not further_curves(log)


def test_a_long_log_is_thinned_but_keeps_its_spike():
    log = [{"step": s, "weight_norm/a": 1000.0 if s == 777 else 1.0 + s % 2} for s in range(5000)]
    (chart,) = layer_curves(log)
    assert len(curves(chart)[0]) <= 200 and "1000" in texts(chart)


@pytest.mark.filterwarnings("error")
def test_a_norm_of_zero_or_nan_is_no_obstacle():
    for value in 0.0, float("nan"), float("inf"):
        log = [{"step": 1, "gradient_norm": value, "gradient_norm/embedding": value}]
        assert training_curves(log)[-1].title.startswith("Norm of the gradient")
        assert len(layer_curves(log)) == 1


def test_only_numbers_are_drawn_and_negative_ones_show():
    values = [-3, None, "n/a", -1.0, True, -2.0]
    log = [{"step": s, "reward": x, "phase": "early", "none": None} for s, x in enumerate(values)]
    (chart,) = further_curves(log)
    assert chart.title == "reward" and len(curves(chart)[0]) == 3
    assert any(text.startswith("−3") for text in texts(chart))


def test_the_page_shows_further_names_as_text(trained, tmp_path):
    copy = shutil.copytree(trained, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    (copy / "metrics.checksums").unlink()
    usual = {"step": 1, "loss": 1.0, "seconds": 1.0, "target_tokens": 9, "learning_rate": 0.1}
    (copy / "metrics.jsonl").write_text(json.dumps(usual) + "\n")
    assert not re.search("<h2>Layers|Also logged|Norm of", tx.report(copy).read_text("utf-8"))
    more = {NAME: 1, f"weight_norm/{NAME}": 0.0, "weight_norm/<b>": 2.0}
    (copy / "metrics.jsonl").write_text(json.dumps(usual | more) + "\n")
    page = tx.report(copy).read_text("utf-8")
    assert page.count("&lt;img src=x onerror=alert(1)&gt; $\\frac{ {{ 7 * 7 }}") == 2
    assert "<img" not in page and "&lt;b&gt;</text>" in page
