"""Which number format and which kernels suit a device."""

from pathlib import Path
from typing import Any

from tx.runtime.devices import Devices, on_this_host
from tx.runtime.hosts import from_leader


def matmul_precision(precision: str, devices: Devices, has_lora: bool = False) -> str:
    """The type that `train.precision` means on these devices. All hosts must call it."""
    if precision != "auto":
        return precision
    if has_lora and devices[0].platform == "cpu":
        return "float32"  # A CPU would hold a rounded copy of each matrix, and its transpose.
    return from_leader("bfloat16" if _has_fast_bfloat16(on_this_host(devices)[0]) else "float32")


def _has_fast_bfloat16(device: Any) -> bool:
    if device.platform == "cpu":
        cpuinfo = Path("/proc/cpuinfo")
        return cpuinfo.exists() and "avx512_bf16" in cpuinfo.read_text()
    if device.platform == "gpu":
        return str(device.compute_capability).partition(".")[0] not in ("5", "6", "7")
    return True


def has_fused_attention(precision: str, devices: Devices) -> bool:
    """Whether cuDNN's attention runs here: it needs half precision and compute capability 8."""
    device = on_this_host(devices)[0]
    is_cuda = device.platform == "gpu" and "cuda" in device.client.platform_version
    return is_cuda and precision == "bfloat16" and _has_fast_bfloat16(device)
