"""The groups of a file, and templates that give the arrays of a pytree their names in one."""

from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr


class Group(NamedTuple):
    """A group as it is read. Groups are written from `xarray.Dataset`s, which add dimensions."""

    attributes: dict[str, Any]  # decoded JSON
    arrays: dict[str, np.ndarray]


type Groups = dict[str, Group]
type Datasets = dict[str, xr.Dataset]


def require(condition: Any, description: str) -> None:
    if not condition:
        raise ValueError(f"invalid {description}")


def read_integer(value: Any, is_optional: bool = False) -> Any:
    require((is_optional and value is None) or (type(value) is int and value >= 0), "integer")
    return value


# A template is a pytree with a string such as "atom regression ..." for each array: its name, and
# then its dimensions after the leading ones. A name that ends in "?" stands for None if the array
# is absent. "..." stands for any last axes, which are named after the array.


def flatten_by_template(template: Any, tree: Any, leading: tuple[str, ...]) -> dict[str, tuple]:
    """Return the arrays of `tree` as variables for `xarray.Dataset`."""
    variables = {}

    def add_variable(entry: str, array: Any) -> None:
        name, *dims = entry.replace("?", "").split()
        if array is None:
            return
        dims = [*leading, *dims]
        if dims[-1:] == ["..."]:
            dims[-1:] = [f"{name}_axis{axis}" for axis in range(np.ndim(array) - len(dims) + 1)]
        variables[name] = dims, np.asarray(array)

    jax.tree.map(add_variable, template, tree)
    return variables


def unflatten_by_template(template: Any, group: Group, leading_shape: tuple[int, ...]) -> Any:
    """Return the pytree, after checking the number of axes and the leading ones of each array."""

    def read_array(entry: str) -> np.ndarray | None:
        name, *dims = entry.split()
        if name.endswith("?") and name[:-1] not in group.arrays:
            return None
        array = group.arrays[name.removesuffix("?")]
        extra_axes = array.ndim - len(leading_shape) - len(dims)
        require(extra_axes >= -1 if "..." in dims else extra_axes == 0, f"shape of {name}")
        require(array.shape[: len(leading_shape)] == leading_shape, f"shape of {name}")
        return array

    return jax.tree.map(read_array, template)
