"""One run over several processes, which meet on the loopback address."""

import contextlib
import os
import re
import runpy
import signal
import socket

import pytest

import tx
from tests.runs import logged, only_on_a_cpu, small, start, train_flags
from tx.storage.workdir import Workdir

pytestmark = only_on_a_cpu("makes CPU devices")


@contextlib.contextmanager
def two_hosts(workdir, changes=None, *more):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"--coordinator=127.0.0.1:{free.getsockname()[1]}"
    env = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    flags = *train_flags(workdir, changes, devices=2), address, "--process_count=2", *more
    processes = [start(*flags, f"--process_index={index}", env=env) for index in (0, 1)]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()


def losses(workdir):
    return [line.get("loss") or line["valid_loss"] for line in logged(workdir)]


CALLBACK = """import tx

def size(event):
    return {"size": (event.params["embedding"] ** 2).sum()} if event.step % 8 == 0 else None

tx.register("callback", "size", size)
"""


@pytest.mark.slow
def test_two_hosts_of_two_devices_give_the_losses_and_weights_of_four_devices(tmp_path, registry):
    (plugin := tmp_path / "size.py").write_text(CALLBACK)
    # With the usual epsilon, Adam blows up rounding in gradients near zero.
    calm = {"optimizer.epsilon": 1e-3, "train.callbacks": "size"}
    with two_hosts(tmp_path / "two", calm, f"--plugin={plugin}") as processes:
        leader, follower = (process.communicate(timeout=300)[1] for process in processes)
    assert [process.returncode for process in processes] == [0, 0], leader + follower
    assert "4 × cpu on 2 hosts" in leader and "loss" not in follower
    runpy.run_path(plugin)
    tx.train(small(calm), tmp_path / "one", devices=4)
    assert losses(tmp_path / "two") == pytest.approx(losses(tmp_path / "one"), rel=1e-4)
    two, one = ([x["size"] for x in logged(tmp_path / n) if "size" in x] for n in ("two", "one"))
    assert len(two) > 4 and two == pytest.approx(one, rel=1e-4)


# A host, its signal, and what the other then says. A broken connection tells it of a kill or, if a
# collective misses that, JAX's heartbeat does. With TX_KILLS set, all three are tried.
ENDINGS = [
    (1, signal.SIGKILL, "another (host has failed|task died)"),
    (0, signal.SIGKILL, "another (host has failed|task died)|leader task"),
    (1, signal.SIGTERM, "saved at step"),
]


@pytest.mark.parametrize(
    ("host", "number", "words"), ENDINGS[: 3 if "TX_KILLS" in os.environ else 1]
)
@pytest.mark.slow
def test_the_end_of_one_host_ends_the_other_and_the_run_resumes_on_one(
    host, number, words, tmp_path
):
    with two_hosts(tmp_path / "two", {"train.steps": 10**6}) as processes:
        next(line for line in processes[0].stderr if line.startswith("step 32/"))
        processes[host].send_signal(number)
        _, messages = processes[1 - host].communicate(timeout=120)
    assert processes[1 - host].returncode != 0 and re.search(words, messages), messages
    config = small({"train.steps": Workdir(tmp_path / "two").checkpoint_steps()[0] + 10})
    for name in ("two", "one"):
        tx.train(config, tmp_path / name, devices=1)
    assert losses(tmp_path / "two") == pytest.approx(losses(tmp_path / "one"), rel=1e-3)
