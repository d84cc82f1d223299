import jax
import pytest

import tx
from tx.runtime.devices import failures_explained


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: 9 GB"), "Raise train.accumulation"),
        (tx.UserError("Cannot write: RESOURCE_EXHAUSTED"), "^Cannot write"),  # A full disk.
    ],
)
def test_only_a_full_device_is_called_one(error, words):
    with pytest.raises(tx.UserError, match=words), failures_explained():
        raise error


@pytest.mark.parametrize("arguments", [("127.0.0.1", 2, 0), ("127.0.0.1:9", 2, 2)])
def test_hosts_are_checked_before_connecting(arguments):
    with pytest.raises(tx.UserError, match="hosts.(coordinator|index)"):
        tx.Hosts(*arguments)
