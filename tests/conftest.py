import os
import re
import shutil
import tempfile
from importlib import metadata
from pathlib import Path
from unittest import mock

import pytest
from packaging.version import Version

from tx.errors import UserError
from tx.runtime.hardware import has_accelerator_plugin

os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "float32"  # An accelerator would otherwise round.
# Compiling takes most of the tests' time. The demo's test runs without these flags, and so does an
# accelerator, whose compiler is what its tests are for. XLA aborts on a flag that it no longer has.
if not has_accelerator_plugin():
    os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
    if Version(metadata.version("jaxlib")) < Version("0.11"):
        os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


def pytest_configure(config):
    """One fresh cache for the whole session: workers and subprocesses inherit it."""
    if not hasattr(config, "workerinput"):
        os.environ["TX_CACHE"] = cache = tempfile.mkdtemp(prefix="tx-tests-")
        config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    from tx.runtime.devices import local_devices

    local_devices()  # Before any test starts JAX without tx's settings.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A CPU is made into four devices, but a machine may have a single accelerator."""
    try:
        return (yield)
    except UserError as error:
        if has_accelerator_plugin() and re.match(r"(--)?devices=[2-4], but", str(error)):
            pytest.skip("needs several devices")
        raise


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
