"""Layers taken out of their model, so that one trace serves all those of a stack."""

import dataclasses
from typing import Any

import flax.linen as linen
import jax

from tx.config.parts import is_built_in
from tx.models.module import DROPOUT_SITES, Module, dropout_site
from tx.runtime import low_rank


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Detached:
    """A module as an argument of `jax.jit`. All that tells it from its siblings is in arrays."""

    module: Module = dataclasses.field(metadata={"static": True})
    variables: Any
    settings: dict[str, jax.Array]  # Those that are traced. In `module` they are blank.

    @classmethod
    def of(cls, module: Module) -> "Detached":
        params = low_rank.boxed(module.variables.get("params", {}))
        sites = {name: {"output": dropout_site(*module.path, name, "output")} for name in params}
        settings = module.blueprint.traced_values
        blueprint = module.blueprint.with_values(dict.fromkeys(settings))
        blank = module.clone(parent=None, name=None, blueprint=blueprint)
        return cls(blank, {"params": params, DROPOUT_SITES: sites}, settings)

    def with_params(self, params: Any) -> "Detached":
        return dataclasses.replace(self, variables=self.variables | {"params": params})

    def bound(self) -> Any:
        blueprint = self.module.blueprint.with_values(self.settings)
        return self.module.clone(blueprint=blueprint).bind(self.variables)


def may_share_trace(layer: Module, scheme: Module) -> bool:
    """Whether nothing could tell this layer from the next, but for its weights and its dropout.

    A plug-in could, by its name or by what it sows. So could whoever watches the model's calls.
    """
    is_chosen = type(layer) is layer.blueprint.parts["layer"].value  # An arch may make others.
    if not (is_chosen and layer.blueprint.has_built_in_layers and is_built_in(scheme)):
        return False
    is_collecting = any(map(layer.is_mutable_collection, ("params", "attention", "intermediates")))
    return not is_collecting and all(map(is_built_in, _interceptors()))


def _interceptors() -> list[Any]:
    """Those of `linen.intercept_methods`. Flax has no public way to tell that there are any."""
    return list(linen.module._global_interceptor_stack)
