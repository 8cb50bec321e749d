"""Run-time checks of the package's jaxtyping annotations.

jaxtyping's import hook would wrap every function, and reject a NumPy array where a JAX array is
annotated. This wraps only the annotated functions and methods, and checks shapes and dtypes alone.
"""

import functools
import importlib
import inspect
import pkgutil
import typing

import jaxtyping
import numpy as np

is_enabled = True


def build_matcher(annotation):
    """Return a predicate for values of `annotation`, or None if it specifies no shape."""
    if inspect.isclass(annotation) and issubclass(annotation, jaxtyping.AbstractArray):
        any_array = annotation.dtype[typing.Any, annotation.dim_str]
        return lambda value: isinstance(
            value if hasattr(value, "shape") else np.asarray(value), any_array
        )
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Union and arguments[1:] == (type(None),):
        matcher = build_matcher(arguments[0])
        return matcher and (lambda value: value is None or matcher(value))
    if origin is tuple and any(matchers := [*map(build_matcher, arguments)]):
        return lambda values: all(m(v) for m, v in zip(matchers, values, strict=False) if m)
    return None


def wrap_function(function):
    """Return `function` with checks of its arguments and result, if any has an annotated shape."""
    annotations = function.__annotations__
    matchers = {name: m for name in annotations if (m := build_matcher(annotations[name]))}
    # Constructors of pytrees and vectorized functions also take arrays with leading batch axes.
    if not matchers or function.__name__ == "__init__" or hasattr(function, "__wrapped__"):
        return function
    signature = inspect.signature(function)

    def check_value(name, value):
        if name in matchers and not matchers[name](value):
            raise TypeError(
                f"{function.__qualname__}: {name} is not {annotations[name]}: {value!r}"
            )

    @functools.wraps(function)
    def checked(*args, **kwargs):
        if not is_enabled:
            return function(*args, **kwargs)
        with jaxtyping.jaxtyped("context"):
            for name, value in signature.bind(*args, **kwargs).arguments.items():
                is_variadic = signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
                for each in value[:1] if is_variadic else [value]:
                    check_value(name, each)
            result = function(*args, **kwargs)
            check_value("return", result)
            return result

    return checked


def install_shape_checks(package):
    """Replace the package's annotated functions in its modules and classes."""
    prefix = f"{package.__name__}."
    modules = [
        importlib.import_module(m.name) for m in pkgutil.walk_packages(package.__path__, prefix)
    ]

    def list_members(owner, predicate):
        return [
            (n, v)
            for n, v in vars(owner).items()
            if predicate(v) and (v.__module__ or "").startswith(prefix)
        ]

    classes = {cls for module in modules for _, cls in list_members(module, inspect.isclass)}
    wrap_once = functools.cache(wrap_function)
    for owner in package, *modules, *classes:
        for name, function in list_members(owner, inspect.isfunction):
            if wrap_once(function) is not function:
                setattr(owner, name, wrap_once(function))
