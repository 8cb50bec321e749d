"""Labels, priors, models and families as JSON, and back.

A value that JSON lacks is `{"type": name, "arguments": ...}`. Decoding calls only the constructors
listed here and those of the built-in models, families and kernels.
"""

import datetime
import decimal
import inspect
from collections.abc import Callable
from typing import Any, get_args

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd

from numpyro_bnp.data import times
from numpyro_bnp.families.custom import CustomFamily
from numpyro_bnp.families.family import Family
from numpyro_bnp.models.arguments import get_direct_arguments
from numpyro_bnp.models.built_in import BuiltInModel
from numpyro_bnp.models.joint import Covariates


class CustomFamilyError(Exception):
    """The file has a `CustomFamily` other than the one given. Its argument describes the priors."""


def _build_timestamp(text: str, zone: str | None) -> pd.Timestamp:
    """A zone that has no IANA name is replaced by the offset in `text`."""
    datetime.datetime.fromisoformat(text)  # pandas would accept, and look up, far more
    timestamp = pd.Timestamp(text)
    return timestamp.tz_convert(zone) if zone and times.is_zone_name(zone) else timestamp


def _build_beta(first: list, second: list) -> dist.Beta:
    with jax.enable_x64(True):
        return dist.Beta(np.array(first, float), np.array(second, float))


# By name: the class, the arguments of a value, and the function that builds it from them.
_TYPES: dict[str, tuple[Any, Callable[[Any], list], Callable[..., Any]]] = {
    "array": (np.ndarray | jax.Array | pd.Series, lambda v: [v.tolist()], lambda v: np.array(v)),
    "beta": (
        dist.Beta,
        lambda v: [np.asarray(v.concentration1).tolist(), np.asarray(v.concentration0).tolist()],
        _build_beta,
    ),
    "gamma": (
        dist.Gamma,
        lambda v: [float(v.concentration), float(v.rate)],
        lambda shape, rate: dist.Gamma(float(shape), float(rate)),
    ),
    "timestamp": (
        datetime.datetime,
        lambda v: [v.isoformat(), v.tzinfo and str(v.tzinfo)],
        _build_timestamp,
    ),
    "date": (datetime.date, lambda v: [v.isoformat()], datetime.date.fromisoformat),
    "time": (datetime.time, lambda v: [v.isoformat()], datetime.time.fromisoformat),
    "duration": (
        datetime.timedelta,
        lambda v: [pd.Timedelta(v).isoformat()],
        lambda text: pd.Timedelta(text),
    ),
    "period": (pd.Period, lambda v: [str(v), v.freqstr], lambda text, freq: pd.Period(text, freq)),
    "interval": (pd.Interval, lambda v: [v.left, v.right, v.closed], pd.Interval),
    "decimal": (decimal.Decimal, lambda v: [str(v)], decimal.Decimal),
    "bytes": (bytes, lambda v: [v.hex()], bytes.fromhex),
    "index": (
        pd.Index,
        lambda v: [v.tolist(), v.name],
        lambda values, name: pd.Index(list(values), name=name, tupleize_cols=False),
    ),
    "tuple": (tuple, list, lambda *items: items),
    "dict": (dict, lambda v: [*map(list, v.items())], lambda *items: dict(items)),
}


def get_built_in_classes() -> dict[str, type]:
    """Return the package's models, families and kernels by name."""
    classes: list[type] = [BuiltInModel, Family, *get_args(Covariates)]
    for cls in classes:
        classes += cls.__subclasses__()
    selected = (cls for cls in classes if cls.__module__.startswith("numpyro_bnp."))
    return {cls.__name__: cls for cls in selected if not inspect.isabstract(cls)}


def encode_value(value: Any) -> Any:
    name = type(value).__name__
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        return encode_value(value.item())
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | range):
        return [encode_value(each) for each in value]
    if isinstance(value, CustomFamily):
        return {"type": "CustomFamily", "arguments": value.description()}
    if get_built_in_classes().get(name) is type(value):
        arguments = get_direct_arguments(value).items()
        return {"type": name, "arguments": {key: encode_value(each) for key, each in arguments}}
    for type_name, (cls, get_arguments, _) in _TYPES.items():
        if isinstance(value, cls):
            return {"type": type_name, "arguments": encode_value(get_arguments(value))}
    raise TypeError(f"a fit that holds a {name} cannot be saved")


def decode_value(node: Any, custom_family: CustomFamily | None = None) -> Any:
    """`custom_family` is the user's own object, since its code is not in the file."""
    match node:
        case list():
            return [decode_value(each, custom_family) for each in node]
        case {"type": "CustomFamily", "arguments": description}:
            if custom_family is None or custom_family.description() != description:
                raise CustomFamilyError(description)
            return custom_family
        case {"type": str(name), "arguments": list(arguments)}:
            return _TYPES[name][2](*decode_value(arguments))
        case {"type": str(name), "arguments": dict(arguments)}:
            decoded = {key: decode_value(each, custom_family) for key, each in arguments.items()}
            if any(key.startswith("_") for key in decoded):
                raise ValueError(f"{name} has no public arguments {list(decoded)}")
            return get_built_in_classes()[name](**decoded)
        case dict():
            raise ValueError(f"an invalid value has the keys {list(node)}")
    return node
