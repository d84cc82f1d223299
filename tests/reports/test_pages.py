"""The pages in headless Chromium. Any console error, dialog or request fails the test."""

import json
import os
import shutil

import pytest

import tx
from tests.runs import files, small

ATTACK = "</script><script>alert(1)</script><img src=x onerror=alert(2)> $\\frac{ {{ 7 * 7 }}"


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        (pytest.fail if os.environ.get("TX_TEST_DATABASE") else pytest.skip)("needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser):
    page, faults = browser.new_page(offline=True), []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on(
        "request", lambda request: request.is_navigation_request() or faults.append(request.url)
    )
    yield lambda path: (page.goto(path.as_uri()), page)[1]
    page.close()
    assert faults == []


def test_a_runs_page(trained, tmp_path, cli, show):
    before, path = files(trained), tmp_path / "page.html"
    assert cli("report", f"--workdir={trained}", f"--output={path}", "--devices=1")[:2] == (
        0,
        f"{path}\n",
    )
    assert files(trained) == before
    page = show(path)
    pairs = shutil.copy(trained / "valid.jsonl", tmp_path)
    assert page.inner_text(".cards b") == f"{tx.evaluate(trained, pairs, devices=1)['bleu']:.2f}"
    assert page.locator("figure svg").count() == 6
    chrfs = list(map(int, page.locator(".examples td:first-child").all_inner_texts()))
    assert len(chrfs) == 12 and min(chrfs[:6]) >= max(chrfs[6:])
    assert page.evaluate("document.fonts.ready.then(f => [...f].map(x => x.status))") == ["loaded"]
    assert not page.is_visible("text=model.norm_position")
    page.click("summary")
    assert page.is_visible("text=model.norm_position")

    page.select_option("#sentence", index=2)
    maps = tx.load(trained, devices=1).attention(page.input_value("#sentence"))
    page.click("[aria-label='layer 1, head 2']")
    for kind in "encoder", "cross", "decoder":
        page.click(f"[data-kind={kind}]")
        page.hover("#map tr:nth-child(4) td:nth-child(3)")
        weight = float(page.inner_text("#weight").rpartition(" ")[2])
        assert weight == pytest.approx(getattr(maps, kind)[0, 1, 2, 1], abs=0.01)
    page.hover("#map tr:nth-child(2) td:nth-child(3)")
    assert page.inner_text("#weight").endswith("masked")


def test_a_sweeps_page(swept, tmp_path, show):
    copy = shutil.copytree(swept, tmp_path / "<img src=x>")
    tx.sweep(small(), copy, {"model.heads": [3]}, seeds=1, devices=1)
    page = show(tx.report(copy))

    def column(table, n):
        return page.locator(f"#{table} td:nth-child({n})").all_inner_texts()

    assert page.inner_text("h1") == copy.name
    assert column("points", 2) == ["001", "002", "003"]
    for expected in ["0.0001", "0.02", "0.02"], ["0.02", "0.02", "0.0001"]:
        page.click("#points th >> text=optimizer.learning_rate")
        assert column("points", 4) == expected
    page.click("#points th >> text=validation loss")
    assert column("points", 2) == ["001", "002", "003"]  # The point with no result stays last.
    assert "does not divide" in page.inner_text("#trials")
    assert page.locator("[data-curve='001']").count() == 6  # Three lines, and their bands.
    page.click("#points [data-point='002']")
    assert page.locator("[data-curve='001'].dimmed").count() == 6
    assert page.locator("[data-curve='002'].dimmed").count() == 0
    assert page.locator("figcaption").all_inner_texts()[3:] == [
        "model.heads",
        "optimizer.learning_rate",
    ]


def test_users_text_stays_text(tmp_path, show):
    valid = tmp_path / "valid.jsonl"
    valid.write_text(json.dumps(["<script>alert(3)</script>", ATTACK]) + "\n")
    translator = tx.train(
        small({"data.valid": valid, "train.steps": 1}), tmp_path / "run", devices=1
    )
    assert ATTACK in show(tx.report(tmp_path / "run", devices=1)).inner_text(".examples")
    (maps := translator.attention(ATTACK, ATTACK)).save(tmp_path / "maps.html")
    page = show(tmp_path / "maps.html")
    assert (page.inner_text("h1"), page.inner_text("#translation")) == (ATTACK, f"→ {ATTACK}")
    (tmp_path / "cell.html").write_text(f"<meta charset=utf-8>{maps._repr_html_()}", "utf-8")
    frame = show(tmp_path / "cell.html").frame_locator("iframe")
    assert frame.locator("#map th[scope=col]").all_text_contents() == maps.source


@pytest.mark.parametrize("kept", [0, 150])
def test_a_run_that_is_still_going_has_a_page(kept, trained, tmp_path):
    copy = shutil.copytree(trained, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    os.truncate(copy / "metrics.jsonl", kept)
    text = tx.report(copy).read_text("utf-8")
    assert "Not finished" in text and "no checkpoint yet" in text
    assert ("<svg" in text) == bool(kept)
