"""The constructor arguments of models, families and kernels, and copies with one replaced."""

import inspect
from collections.abc import Sequence
from typing import Any

import jax
import numpyro.distributions as dist

from numpyro_bnp.families.family import Family
from numpyro_bnp.models.built_in import BuiltInModel
from numpyro_bnp.models.joint import Covariates


def get_direct_arguments(owner: Any) -> dict[str, Any]:
    """Return arguments from which the constructor builds an equal object."""
    if not isinstance(owner, BuiltInModel | Family | Covariates):
        return {}
    names = [name for name in inspect.signature(type(owner)).parameters if name[0] != "_"]
    arguments = {name: getattr(owner, name) for name in names}
    if getattr(owner, "chooses_family", False):
        arguments["family"] = None
    if arguments.get("sticks") is not None:
        with jax.enable_x64(True):
            arguments |= {"sticks": dist.Beta(*arguments["sticks"]), "concentration": None}
    return arguments


def get_arguments(owner: Any) -> dict[str, Any]:
    """Return the arguments of `owner`, and those of its parts under names like `family__shape`."""
    direct = get_direct_arguments(owner)
    nested = {f"{n}__{k}": v for n, part in direct.items() for k, v in get_arguments(part).items()}
    return direct | nested


def replace_argument(owner: Any, path: Sequence[str], value: Any, owner_name: str) -> Any:
    """Return a copy of `owner` in which the argument at `path` is `value`, validated as usual."""
    arguments, (name, *nested) = get_direct_arguments(owner), path
    if name not in arguments:
        raise ValueError(
            f"Invalid parameter {name!r} for {owner_name}={owner!r}; "
            f"the valid parameters are {list(arguments)}"
        )
    if isinstance(owner, BuiltInModel) and owner.scaling is not None:
        raise ValueError(
            f"{owner_name} has priors from with_priors_from(); "
            f"set {name!r} before calling that method"
        )
    if nested:
        value = replace_argument(arguments[name], nested, value, f"{owner_name}__{name}")
    if name == "sticks" and value is not None:  # sticks excludes concentration and discount
        arguments |= {"concentration": None, "discount": 0.0}
    return type(owner)(**arguments | {name: value})
