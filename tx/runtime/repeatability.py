"""What makes a GPU give the same bits every time, as a CPU and a TPU do by themselves."""

import jax

from tx.runtime.devices import Devices


def compiler_options(devices: Devices, repeatable: bool) -> dict[str, bool | str]:
    """XLA's options for one compilation, as `lowered.compile(compiler_options=...)` takes them.

    They hold only for what that call returns. They are not in `XLA_FLAGS`, which would bind the
    whole process, and on which an XLA that lacks a flag aborts.
    """
    if not repeatable or devices[0].platform != "gpu":
        return {}
    return {
        # No atomic sums in scatters, cuBLAS or cuDNN, and no kernel that is chosen by timing it.
        # Some of XLA's passes read only the one of these, and some only the other.
        "xla_gpu_exclude_nondeterministic_ops": True,
        "xla_gpu_deterministic_ops": True,
        # Else XLA would take the kernels that other runs have chosen, from JAX's cache.
        "xla_gpu_per_fusion_autotune_cache_dir": "",
        # Untimed, Triton has one tiling for all shapes, where cuBLAS chooses by the shape.
        "xla_gpu_enable_triton_gemm": False,
        # The embedding's gradient by a sort and a scan, and not by a loop over the tokens. Until
        # December 2025, this pass gave wrong results for some scatters.
        "xla_gpu_enable_scatter_determinism_expander": jax.__version_info__ >= (0, 10),
    }
