"""Reads from an optimizer's traced program whether it treats each value by itself.

Only such a one can update a share of the weights without the rest. Trying it on numbers would miss
whatever it does only now and then, such as clipping.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from flax.traverse_util import flatten_dict
from jax.extend.core import ClosedJaxpr, Literal

from tx.nn.types import Params
from tx.runtime.sharding import Name, split_path

_ELEMENTWISE = {
    *("abs", "add", "add_any", "cbrt", "ceil", "clamp", "cos", "div", "erf", "exp", "exp2"),
    *("expm1", "floor", "integer_pow", "log", "log1p", "logistic", "max", "min", "mul", "neg"),
    *("pow", "rem", "round", "rsqrt", "sign", "sin", "sqrt", "square", "sub", "tanh", "atan2"),
    *("and", "not", "or", "xor", "eq", "ne", "ge", "gt", "le", "lt", "is_finite", "select_n"),
    *("convert_element_type", "copy", "copy_p", "stop_gradient"),
}
_CALLS = {"jit": "jaxpr", "pjit": "jaxpr", "custom_jvp_call": "call_jaxpr"}


class _Value(NamedTuple):
    formula: int  # A hash of how it is computed.
    weights: frozenset[Name]  # The arrays of weights from whose values, gradients or state.


class _MixesValues(Exception):
    pass


def update_rules(
    optimizer: Callable[[Any, Any], optax.GradientTransformation], shapes: Params
) -> dict[Name, Hashable] | None:
    """For each array of weights, a token that is equal where the update is computed alike.

    Args:
        optimizer: It takes the learning rate and the weight decay.
        shapes: Of the weights.

    Returns:
        None if any value's update or state may depend on another's, or on its place.
    """

    def use(inputs: dict[str, Any]) -> dict[str, Any]:
        transformation, weights = optimizer(*inputs["rates"]), inputs["weights"]
        updates, state = transformation.update(inputs["gradients"], inputs["state"], weights)
        return {"updates": updates, "state": state, "first state": transformation.init(weights)}

    rates = (jax.ShapeDtypeStruct((), np.float32),) * 2
    state = jax.eval_shape(lambda rates, weights: optimizer(*rates).init(weights), rates, shapes)
    inputs = {"rates": rates, "weights": shapes, "gradients": shapes, "state": state}
    program, outputs = jax.make_jaxpr(use, return_shape=True)(inputs)
    named = flatten_dict(shapes)
    places = [split_path(path, named) for path, _ in jax.tree.leaves_with_path(inputs)]
    try:
        values = _run(program, [_Value(hash(part), _only(name)) for part, name in places])
    except _MixesValues:
        return None
    rules: dict[Name, list[Hashable]] = {name: [] for name in (*named, ())}
    for (path, x), value in zip(jax.tree.leaves_with_path(outputs), values, strict=True):
        part, name = split_path(path, named)
        if not value.weights <= _only(name) or x.shape != (named[name].shape if name else ()):
            return None
        rules[name].append((part, value.formula, x.dtype))
    return {name: (*rules[name], *rules[()]) for name in named}


def _only(name: Name) -> frozenset[Name]:
    return frozenset([name] if name else [])


def _run(program: ClosedJaxpr, arguments: Sequence[_Value]) -> list[_Value]:
    values: dict[Any, _Value] = dict(zip(program.jaxpr.invars, arguments, strict=True))
    values.update(zip(program.jaxpr.constvars, map(_constant, program.consts), strict=True))

    def read(variable: Any) -> _Value:
        return _constant(variable.val) if isinstance(variable, Literal) else values[variable]

    for equation in program.jaxpr.eqns:
        name, operands = equation.primitive.name, list(map(read, equation.invars))
        if name in _CALLS:
            results = _run(equation.params[_CALLS[name]], operands)
        elif name == "broadcast_in_dim" and not getattr(equation.invars[0].aval, "shape", ()):
            results = operands
        elif name in _ELEMENTWISE:
            formula = hash((name, repr(equation.params), *(x.formula for x in operands)))
            results = [_Value(formula, frozenset().union(*(x.weights for x in operands)))]
        else:
            raise _MixesValues
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, program.jaxpr.outvars))


def _constant(value: Any) -> _Value:
    if np.ndim(value):
        raise _MixesValues
    return _Value(hash(repr(np.asarray(value).item())), frozenset())
