import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import pytest

os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "float32"  # An accelerator would otherwise round.
# Compiling takes most of the tests' time. The demo's test runs without these flags.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


def pytest_configure(config):
    """One fresh cache for the whole session: workers and subprocesses inherit it."""
    if not hasattr(config, "workerinput"):
        os.environ["TX_CACHE"] = cache = tempfile.mkdtemp(prefix="tx-tests-")
        config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    from tx.runtime.devices import local_devices

    local_devices()  # Before any test starts JAX without tx's settings.


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        end = pytest.fail if os.environ.get("TX_NEEDS_DATA") == "true" else pytest.skip
        end("needs the corpora in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The workdir of a finished small run. Tests that write must copy it."""
    import tx
    from tests.runs import small

    workdir = tmp_path_factory.mktemp("trained") / "run"
    tx.train(small(), workdir, devices=1)
    return workdir


@pytest.fixture(scope="session")
def swept(tmp_path_factory):
    """A finished sweep of a good and a poor rate with two seeds. Tests that write must copy it."""
    import tx
    from tests.runs import small

    folder, vary = (
        tmp_path_factory.mktemp("swept") / "rates",
        {"optimizer.learning_rate": [0.02, 1e-4]},
    )
    tx.sweep(small(), folder, vary, seeds=2, objective="loss", devices=1)
    return folder


@pytest.fixture(scope="session")
def multilingual(tmp_path_factory):
    """A run from words into upper and digits, which has a set of each in both splits."""
    import tx
    from tests.runs import in_two_directions

    folder = tmp_path_factory.mktemp("multilingual")
    tx.train(in_two_directions(folder), folder / "run", devices=1)
    return folder / "run"


@pytest.fixture
def registry():
    """Forgets what a test registers."""
    from tx.config import registry

    with mock.patch.dict(registry._ADDED):
        yield


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and gives its status, output and messages."""
    from tx.cli.main import run

    def call(*arguments):
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return call
