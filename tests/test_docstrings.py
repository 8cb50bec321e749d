"""Run the examples in the docstrings of the public API.

Every example starts from the names in `INITIAL_GLOBALS`. The examples of a class's methods continue
from the class's example, and those of `bnp.plots` from the module's, in order of definition.
"""

import doctest
import inspect
from functools import cached_property

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import numpyro_bnp as bnp
from numpyro_bnp import estimators

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::numpyro_bnp.ConvergenceWarning"),
]

DEFAULT_FIT_SOURCE = 'fit = bnp.fit("accel ~ times", bnp.datasets.mcycle(), progress_bar=False)\n'
INITIAL_GLOBALS = {
    "bnp": bnp,
    "np": np,
    "pd": pd,
    "jax": jax,
    "jnp": jnp,
    "numpyro": numpyro,
    "dist": dist,
}


def collect_public_objects():
    """Map each public name to its class or function, and "plots" to the module."""
    objects = {name: getattr(bnp, name) for name in bnp.__all__ if name != "datasets"}
    objects |= {f"datasets.{name}": getattr(bnp.datasets, name) for name in bnp.datasets.__all__}
    objects |= {
        f"estimators.{name}": value
        for name, value in vars(estimators).items()
        if getattr(value, "__module__", None) == estimators.__name__ and not name.startswith("_")
    }
    return {
        name: value
        for name, value in objects.items()
        if not (inspect.isclass(value) and issubclass(value, Warning))
    }


PUBLIC_OBJECTS = collect_public_objects()


def collect_members(public_object):
    """Return the members whose examples continue from that of `public_object`, by name."""
    if inspect.ismodule(public_object):
        return {name: getattr(public_object, name) for name in public_object.__all__}
    if not inspect.isclass(public_object):
        return {}
    # A base that several result classes share has its examples run once, under Fit.
    classes = [
        cls
        for cls in public_object.__mro__
        if cls is public_object
        or (
            cls.__module__.startswith("numpyro_bnp.")
            and cls not in PUBLIC_OBJECTS.values()
            and (public_object is bnp.Fit or cls not in bnp.Fit.__mro__)
        )
    ]
    members = {}
    for cls in classes:
        for name, member in vars(cls).items():
            is_documented_kind = inspect.isroutine(member) or isinstance(
                member, property | cached_property
            )
            if is_documented_kind and not name.startswith("_"):
                members.setdefault(name, member)
    return members


def parse_examples(name, documented):
    return doctest.DocTestParser().get_doctest(documented.__doc__ or "", {}, name, None, 0)


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_examples_run(name, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    public_object = PUBLIC_OBJECTS[name]
    doctests = [parse_examples(name, public_object)] + [
        parse_examples(f"{name}.{member_name}", member)
        for member_name, member in collect_members(public_object).items()
    ]
    required = doctests if inspect.ismodule(public_object) else doctests[:1]
    missing = [test.name for test in required if not test.examples]
    assert not missing, f"Docstrings without an example: {missing}"

    runner = doctest.DocTestRunner(
        verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    )
    namespace = dict(INITIAL_GLOBALS)
    report = []
    for test in doctests:
        test.globs = namespace
        for example in test.examples:
            if example.source == DEFAULT_FIT_SOURCE:  # the fixture makes the same call, once
                namespace["crash_fit"] = request.getfixturevalue("crash_fit")
                example.source = "fit = crash_fit\n"
        runner.run(test, out=report.append, clear_globs=False)
        plt.close("all")
    assert runner.failures == 0, "".join(report)
