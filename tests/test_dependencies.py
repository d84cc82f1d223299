"""setup.cfg declares what tx imports, and an extra that is missing stops only its own features."""

import ast
import configparser
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tx
from tests.runs import small
from tx.config.sections import DataConfig
from tx.data.corpus import stated_languages
from tx.runtime.extras import EXTRAS

ROOT = Path(__file__).parents[1]
SETUP = configparser.ConfigParser(inline_comment_prefixes="#")
SETUP.read(ROOT / "setup.cfg", "utf-8")
MODULE_OF = {  # Where it is not the distribution's name.
    "absl_py": "absl",
    "fonttools": "fontTools",
    "orbax_checkpoint": "orbax",
    "protobuf": "google",
    "translate_toolkit": "translate",
}
LOADED_FOR_US = {"importlib_resources", "psycopg"}  # By TensorFlow Datasets, and by SQLAlchemy.


def declared(extra=None):
    section = SETUP["options.extras_require" if extra else "options"]
    names = re.findall(r"^\w+", section[extra or "install_requires"].replace("-", "_"), re.M)
    return {MODULE_OF.get(name, name) for name in names}


def imported():
    for path in (ROOT / "tx").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module


def test_what_is_imported_is_declared_and_nothing_else():
    libraries = {name.partition(".")[0] for name in imported()} - sys.stdlib_module_names - {"tx"}
    assert libraries | LOADED_FOR_US == declared() | declared("all")


def test_the_extras_are_those_that_tx_looks_for():
    features = SETUP["options.extras_require"].keys() - {"all", "dev", "cuda", "tpu"}
    assert {extra: declared(extra) for extra in features} == {
        extra: set(modules) for extra, modules in EXTRAS.items()
    }
    assert set().union(*EXTRAS.values()) == declared("all") <= declared("dev")
    assert not declared("all") & declared()


def test_every_public_name_and_its_help_load_without_any_extra():
    program = f"""
import pydoc, sys
sys.modules.update(dict.fromkeys({sorted(declared("all"))}))
import tx, tx.cli.main
assert "jax" not in sys.modules
assert dir(tx) == sorted(tx.__all__)
from tx import *
assert "import_model(" in pydoc.plain(pydoc.render_doc(tx))
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)


def test_the_first_step_waits_for_no_library_that_it_can_do_without(trained, tmp_path):
    """`trained` has left the compiled step in the cache."""
    program = f"""
import os, sys, tx, tx.cli.main
from tests.runs import small
def show(event):
    print(event.step, *sys.modules, flush=True), os._exit(0)
tx.train(small({{"train.log_every": 1}}), {str(tmp_path)!r}, devices=1, callbacks=[show])
"""
    step, *loaded = subprocess.check_output(
        [sys.executable, "-c", program], cwd=ROOT, text=True
    ).split()
    heavy = (
        "lxml matplotlib optuna orbax pooch py3langid pyarrow requests sacrebleu scipy.stats "
        "sqlalchemy tensorboard tensorflow_datasets tensorstore torch transformers xopen"
    )
    assert step == "1" and "optax" in loaded
    assert not {*heavy.split()} & {*loaded}


def corpus(name):
    return tx.corpus(tx.preset().override({"data.train": name}))


def attention():
    return tx.Attention("", "", [], [], (), (), ())


def shared_sweep():
    nowhere = f"postgresql:///sweeps?host={Path.cwd()}"  # A folder without a server's socket.
    return tx.sweep(small(), "out", {"model.heads": [1, 2]}, storage=nowhere)


FEATURES = [
    ("formats", lambda run: corpus("a.xlsx")),
    ("formats", lambda run: corpus("a.po")),
    ("formats", lambda run: stated_languages("a.po", DataConfig())),
    ("pictures", lambda run: tx.report(run, "out.html")),
    ("pictures", lambda run: attention().save("out/heads.png")),
    ("pictures", lambda run: attention()._repr_html_()),
    ("pretrained", lambda run: tx.import_model(".", "out")),
    ("pretrained", lambda run: tx.export(run, "marian", "out")),
    ("ctranslate2", lambda run: tx.export(run, "ctranslate2", "out")),
    ("word2vec", lambda run: tx.train(small({"model.word_vectors": "word2vec"}), "out")),
    ("postgres", lambda run: shared_sweep()),
]


@pytest.mark.parametrize(("extra", "feature"), FEATURES, ids=[extra for extra, _ in FEATURES])
def test_a_feature_without_its_extra_says_what_to_install(
    extra, feature, trained, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("a.xlsx").touch(), Path("a.po").touch()
    monkeypatch.setitem(sys.modules, EXTRAS[extra][-1], None)  # For pictures, only the font.
    with pytest.raises(tx.UserError, match=re.escape(f'pip install ".[{extra}]"')):
        feature(trained)
    assert {path.name for path in tmp_path.iterdir()} == {"a.xlsx", "a.po"}
