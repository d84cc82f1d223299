"""Progress and warnings reach a Python caller by the standard library's ways."""

import inspect
import io
import logging
import pickle
import sys
import warnings

import pytest

import tx
from tx import errors
from tx.cli.spelling import as_typed
from tx.runtime import messages
from tx.storage.files import keep_copy
from tx.storage.progress import Progress
from tx.training.display import RunDisplay


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown_of_a_run(monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    display = RunDisplay(Progress(), 77)
    display.validation(1, {"valid_loss": 3.0, "valid_bleu": 2.0}, [("type `ls` at 100%", "b", "c")])
    display.close()
    return screen.getvalue()


def test_progress_shows_unasked_with_the_users_text_as_it_is(monkeypatch, caplog):
    shown = shown_of_a_run(monkeypatch)
    assert "0/77" in shown and shown.count("source     type `ls` at 100%\n") == 1
    assert not caplog.records


@pytest.mark.parametrize("logger", [None, "tx"])
def test_configured_logging_gets_each_line_once(logger, monkeypatch, caplog):
    caplog.set_level(logging.INFO, logger)
    shown = shown_of_a_run(monkeypatch)
    assert "0/77" in shown and "validation" not in shown
    first, _ = caplog.record_tuples
    assert first == ("tx", logging.INFO, "step 1: validation loss 3.000, BLEU 2.00")


@pytest.mark.parametrize(("logger", "level"), [("tx", logging.WARNING), (None, logging.ERROR)])
def test_a_level_hides_lines_and_bar_but_no_warning(logger, level, monkeypatch, caplog):
    caplog.set_level(level, logger)
    assert shown_of_a_run(monkeypatch) == "" and not messages.is_silent()
    with pytest.warns(tx.TxWarning):
        messages.warn("Look.")


def test_a_warning_points_at_the_caller_each_time(tmp_path):
    with warnings.catch_warnings(record=True, action="default") as caught:
        for _ in range(2):
            messages.warn("Raise `train.steps`.")
        (tmp_path / "log").touch()
        keep_copy(tmp_path / "log")
        line = inspect.currentframe().f_lineno - 1
    assert [str(each.message) for each in caught[:2]] == ["Raise train.steps."] * 2
    assert (caught[2].filename, caught[2].lineno) == (__file__, line)


def test_forwarded_messages_are_given_out_by_their_receiver(capsys):
    sent = []
    with messages.forwarded_to(lambda message: sent.append(pickle.dumps(message))):
        messages.say("Here.")
        messages.warn("Look.")
        assert not messages.may_show_bar()
    assert capsys.readouterr().err == ""
    with pytest.warns(tx.TxWarning, match="Look."):
        for message in sent:
            pickle.loads(message)()
    assert capsys.readouterr().err == "Here.\n"


def test_backticks_in_a_file_name_stay():
    with errors.names_spelled_by(as_typed):
        for name in "runs/`a`", "`a`/b", "x`a`", "`a`.txt", "`a`-1":
            assert errors.spelled(f"(`workdir`={name} {name})") == f"(--workdir={name} {name})"


@pytest.mark.parametrize(
    "error",
    [tx.UserError("a"), errors.WorkdirError("b"), errors.MissingPlugin("c", "`model.arch`=d")],
)
def test_errors_survive_pickling(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_a_warning_names_all_whom_it_is_about():
    with (
        pytest.warns(tx.TxWarning, match="^Trial 3: In news: Too long"),
        messages.warnings_about("Trial 3"),
        messages.warnings_about("In news"),
    ):
        messages.warn("Too long.")
