"""The order in which XLA is to run a step's operations."""

from typing import Any

from tx.runtime.devices import Devices


def scheduler_options(devices: Devices) -> dict[str, Any]:
    """For `compile`. By default a CPU starts all that it can, and so holds it all in memory."""
    if devices[0].platform != "cpu":
        return {}
    import json
    import os

    return json.loads(os.environ.get("OPTS", "{}"))
