"""How arrays lie in a CPU's memory. On other platforms these hints vanish, and XLA chooses."""

from collections.abc import Callable

import jax
from jax.experimental.layout import Layout, with_layout_constraint
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array


def _hint(on_cpu: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """The identity, lowered by `on_cpu` for a CPU. Unlike a branch, it costs nothing to trace."""
    hint = Primitive(f"tx_{on_cpu.__name__}")
    hint.def_impl(lambda x: x)
    hint.def_abstract_eval(lambda x: x)
    mlir.register_lowering(hint, lambda _, x: [x])
    mlir.register_lowering(hint, mlir.lower_fun(on_cpu, multiple_results=False), "cpu")
    ad.deflinear2(hint, lambda dy, _: [dy])
    batching.defvectorized(hint)
    return hint.bind


@_hint
def row_major(x: Array) -> Array:
    """x, with no transpose before or after it folded into a matrix product."""
    return jax.lax.optimization_barrier(x.ravel()).reshape(x.shape)


@_hint
def written_out(x: Array) -> Array:
    """x, in memory. XLA would compute it anew for each use, and keep its larger inputs for that.

    Not for the result of a product: XLA aborts if the program returns the transpose of that.
    """
    return with_layout_constraint(x, Layout(tuple(range(x.ndim))))


def transposed(x: Array) -> Array:
    """xᵀ, in a pass of its own. With anything fused into it, it takes five times as long."""
    return written_out(written_out(x).mT)
