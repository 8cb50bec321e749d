"""A file from anyone loads as a fit or raises ValueError, and has no other effect.

`pytest tests/storage/test_untrusted_files.py --fuzz-seconds 300` runs each fuzzer for that long.
"""

import functools
import json
import shutil
import struct
import time
import warnings
import zoneinfo
from collections import Counter
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import numpyro_bnp as bnp
from numpyro_bnp.data.design import TableDesign
from numpyro_bnp.storage import netcdf
from numpyro_bnp.storage.values import get_built_in_classes
from tests.storage import samples
from tests.storage.mutation import (
    read_attributes,
    record_audit_events,
    replace_in_attributes,
    update_checksum,
    write_attributes,
)

SAMPLE_PATHS = [
    path for path in sorted(samples.DIRECTORY.glob("*.nc")) if "custom" not in path.stem
]
get_attributes_text = functools.cache(lambda path: json.dumps(read_attributes(path)))
# Written out here, so that a wider list in the package cannot hide a fault.
EXPECTED_NAMES = {
    *["abs", "exp", "exp10", "log", "sqrt", "where", "pi", "np", "contr", "sum", "Treatment"],
    *["C", "I", "bs", "cr", "center", "scale", "poly", "dt", "month", "_power", "get"],
}


@pytest.fixture(params=["v2", "v3"])
def path(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = samples.DIRECTORY / f"{request.param}_conditional.nc"
    return Path(shutil.copy(source, tmp_path / "fit.nc"))


@pytest.mark.parametrize(
    "weights",
    [
        "center(open('marker','w')) ~ x",
        "x ~ center(open('marker','w')) ~ x",
        "{center(open('marker','w'))} ~ x",
        "Q(open('marker','w')) ~ x",
        "x + I(open('marker','w'))",
    ],
)
def test_the_weights_formula_is_not_run(path, weights):
    replace_in_attributes(path, '"weights": "site"', f'"weights": "{weights}"')
    with pytest.raises(ValueError, match="trust_formula=True"):
        bnp.load(path)
    bnp.load(path, trust_formula=True)
    with pytest.raises(ValueError, match="different data"):
        bnp.fit("real ~ x", samples.NEW, checkpoint=path)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"weights": "site"', '"weights": {"type": "Popen", "arguments": ["ls"]}'),
        ('"basis": "spline"', '"basis": "__class__"'),
        ('"LogNormal"', '"BuiltInModel"'),
        ('"python"', '"literal "'),
        ('"python"', '["python"]'),
    ],
)
def test_other_invalid_strings_are_rejected(path, old, new):
    with pytest.raises(ValueError, match="damaged"):
        bnp.load(replace_in_attributes(path, old, new))


def test_a_time_zone_cannot_name_a_file(path):
    (secret := path.with_name("secret")).write_text("text")
    parts = ["2020-01-01T00:00:00+01:00", f"dateutil/{secret}"]
    keys = ("value", "parts") if "/" in read_attributes(path) else ("type", "arguments")
    replace_in_attributes(
        path, '"north"', json.dumps(dict(zip(keys, ["timestamp", parts], strict=True)))
    )
    with record_audit_events() as events, suppress(ValueError):
        bnp.load(path)
    assert str(secret) not in [str(argument) for _, argument in events]


@pytest.mark.parametrize("kind", ["link", "external", "virtual"])
def test_an_array_cannot_come_from_another_file(path, kind):
    name = "run.training.y" if "/" in read_attributes(path) else "data/y"
    other = path.with_name("other.h5")
    with h5py.File(other, "w") as file:
        file["secret"] = np.ones(24)
    with h5py.File(path, "r+") as file:
        del file[name]
        if kind == "link":
            file[name] = h5py.ExternalLink(other, "secret")
        elif kind == "external":
            file.create_dataset(name, (24,), float, external=[(other, 0, 24 * 8)])
        else:
            layout = h5py.VirtualLayout((24,), float)
            layout[:] = h5py.VirtualSource(other, "secret", (24,))
            file.create_virtual_dataset(name, layout)
    with pytest.raises(ValueError, match="not a whole netCDF file"):
        bnp.load(path)


def test_an_array_larger_than_memory_is_rejected_before_it_is_read(path):
    with h5py.File(path, "r+") as file:
        file.create_dataset("run.huge", (10**7, 10**7), float, chunks=(10, 10))
    with pytest.raises(ValueError, match="the limit is half"):
        bnp.load(path)


@pytest.mark.parametrize(("index", "size"), [(0, 0), (1, 2**64 - 16)])
def test_a_heap_object_of_zero_length_is_rejected(path, index, size):
    content = bytearray(path.read_bytes())
    struct.pack_into("<H6xQ", content, content.index(b"GCOL") + 16, index, size)
    path.write_bytes(content)
    with pytest.raises(ValueError, match="not a whole netCDF file"):
        bnp.load(path)


def test_a_changed_digit_in_an_attribute_is_detected(path):
    bnp.load(path).save(path)
    content = path.read_bytes()
    path.write_bytes(content.replace(b'"level_concentration": 0.5', b'"level_concentration": 0.6'))
    with pytest.raises(ValueError, match="checksum"):
        bnp.load(path)


# The fuzzers.

ATTACKS = [
    *["open('marker','w')", "__import__('antigravity')", "np.save('marker', x)", "eval('1')"],
    *["x.to_csv('marker')", "np.load('marker')", "np.log.__class__", "(lambda: 1)()", "input()"],
    *[
        "f'{open(1)}'",
        "[c for c in ()]",
        "(z := 1)",
        "9**9**9",
        "'\"+str(open(1))+\"'",
        "\uff4fpen",
    ],
]
OPERANDS = ["x", "`x`", "site", "day", "Q('x')", "1", "2.5", "'north'", "np.pi", "`a`b`", "open"]
FUNCTIONS = ["I", "C", "Q", "center", "scale", "bs", "poly", "np.log", "np.where", "Treatment", "x"]
expressions = st.recursive(
    st.sampled_from(OPERANDS) | st.sampled_from(OPERANDS[:4]) | st.sampled_from(ATTACKS),
    lambda inner: st.one_of(
        st.builds("{}({})".format, st.sampled_from(FUNCTIONS), inner),
        st.builds("{}({}, {})".format, st.sampled_from(FUNCTIONS), inner, inner),
        st.builds(
            "({} {} {})".format,
            inner,
            st.sampled_from(["+", "*", "**", ">", "==", "&", "%", "~", ":", "|"]),
            inner,
        ),
        st.builds(str.format, st.sampled_from(["{}.dt.month", "{{{}}}", "`{}`", "'{}'"]), inner),
        st.builds("bs(x, {}={})".format, st.sampled_from(["df", "_state", "knots"]), inner),
    ),
    max_leaves=5,
)


@st.composite
def formula_strings(draw):
    text = draw(expressions | st.builds("{} ~ {}".format, expressions, expressions))
    for _ in range(draw(st.sampled_from([0, 0, 1, 2]))):
        index = draw(st.integers(0, len(text)))
        inserted = draw(st.sampled_from([*"`'\"\\(){}[]%~#\n\0", ""]))
        text = text[:index] + inserted + text[index + draw(st.integers(0, 1)) :]
    return text


STRINGS = [
    *get_built_in_classes(),
    "Run",
    "State",
    "O",
    "dateutil//etc/passwd",
    "../../etc/passwd",
    "date dateutil//etc/passwd",
]
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.sampled_from(STRINGS),
    formula_strings(),
)
VALUE_KINDS = (
    "gamma timestamp date time duration period interval decimal bytes index table tuple beta"
)
json_values = st.recursive(
    scalars | st.just("2020-01-01T00:00:00+01:00"),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.builds(
            lambda keys, *values: dict(zip(keys, values, strict=True)),
            st.sampled_from([("value", "parts"), ("type", "arguments")]),
            st.sampled_from(VALUE_KINDS.split()),
            st.lists(inner, max_size=4),
        ),
    ),
    max_leaves=4,
)


def list_children(node):
    """Return (container, key) for every value in a JSON tree, apart from the numbers of arrays."""
    keys = node.keys() - {"numbers"} if isinstance(node, dict) else range(len(node))
    children = [(node, key) for key in sorted(keys)]
    nested = (node[key] for _, key in children if isinstance(node[key], dict | list))
    return children + [child for each in nested for child in list_children(each)]


def mutate_bytes(data, source, path):
    content, rng = bytearray(source.read_bytes()), np.random.default_rng(data.draw(st.integers(0)))
    for index in rng.choice(np.flatnonzero(content), rng.choice([0, 1, 1, 1, 2, 8])):
        content[index] = rng.integers(256)
    path.write_bytes(content[: rng.integers(len(content))] if rng.random() < 0.05 else content)


def mutate_attribute(data, source, path):
    tree, rng = (
        json.loads(get_attributes_text(source)),
        np.random.default_rng(data.draw(st.integers(0))),
    )
    children = [child for attributes in tree.values() for child in list_children(attributes)]
    (container, key), (other, other_key) = (children[i] for i in rng.choice(len(children), 2))
    match rng.integers(4):
        case 0:
            del container[key]
        case 1:
            container[key] = json.loads(json.dumps(other[other_key]))
        case _:
            container[key] = data.draw(json_values)
    write_attributes(shutil.copy(source, path), tree)


def mutate_array(data, source, path):
    rng, groups = (
        np.random.default_rng(data.draw(st.integers(0))),
        netcdf.read_groups(source, False),
    )
    names = [f"{name}/{key}" for name, group in groups.items() for key in group.arrays]
    with h5py.File(shutil.copy(source, path), "r+") as file:
        array = file[name := rng.choice(names)][...]
        del file[name]
        changes = [
            array.ravel(),
            array[None],
            array.T,
            array.astype(bool),
            np.full(array.shape, -1e300),
            None,
        ]
        if (changed := changes[rng.integers(len(changes))]) is not None:
            file[name] = changed
    if len(groups) > 1:
        update_checksum(path)


def mutate_formula(data, source, path):
    tree, text = json.loads(get_attributes_text(source)), data.draw(formula_strings())
    method = data.draw(st.sampled_from(["python", "python", "python", "lookup", "literal", None]))
    for container, key in list_children(tree):
        if method is None and key == "weights":
            container[key] = text
        elif method and key == 1 and container[key] in ("python", "lookup"):
            container[:] = text, method
    write_attributes(shutil.copy(source, path), tree)


def use_strings(fit):
    """Call what reads the file's strings, up to the point at which only numbers remain."""
    design = fit._run.training.design
    calls = [fit.summary, lambda: fit.model.read("real ~ x", samples.NEW)]
    if isinstance(design, TableDesign):
        calls.append(lambda: design.encode(samples.NEW))
    for call in calls:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            call()


def is_harmless(event, argument, path, is_loading):
    if event == "open":
        directories = ["/proc/self/cgroup", "/sys/fs/cgroup", *zoneinfo.TZPATH]
        # Python looks for the source of a SyntaxError under formulaic's file name, which is "".
        return str(argument) in (str(path), "") or str(argument).startswith(tuple(directories))
    if event != "exec" or is_loading:
        return False
    # After loading, a validated expression is evaluated.
    names = (n for n in argument.co_names if not n.startswith(("_column_", "__FORMULAIC_")))
    return set(names) <= EXPECTED_NAMES


@pytest.fixture(scope="module")
def imports_are_done():
    """The libraries import parts of themselves on first use, whatever the file."""
    for source in SAMPLE_PATHS:
        with suppress(ValueError):  # a checkpoint with no draws
            use_strings(bnp.load(source))
    pd.Timestamp("2020-01-01T00:00:00+01:00"), pd.Period("2020-01")


@pytest.mark.parametrize("mutate", [mutate_bytes, mutate_attribute, mutate_array, mutate_formula])
def test_fuzzed_files_give_a_fit_or_an_error_and_have_no_effect(
    mutate, tmp_path, monkeypatch, imports_are_done, request
):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "fit.nc"
    seconds, outcomes = request.config.getoption("fuzz_seconds", 0), Counter()

    @settings(
        derandomize=not seconds,
        max_examples=60,
        deadline=None,
        database=None,
        suppress_health_check=[HealthCheck.too_slow],
    )
    @given(st.data(), st.sampled_from(SAMPLE_PATHS))
    def load_mutated_file(data, source):
        mutate(data, source, path)
        fit = None
        with record_audit_events() as loading, warnings.catch_warnings(action="ignore"):
            try:
                fit = bnp.load(path)
            except ValueError as error:
                assert path.name in str(error)
        with record_audit_events() as using:
            if fit is not None:
                use_strings(fit)
        assert [each for each in loading if not is_harmless(*each, path, True)] == []
        assert [each for each in using if not is_harmless(*each, path, False)] == []
        outcomes["error" if fit is None else "fit"] += 1

    end_time = time.monotonic() + seconds
    load_mutated_file()
    while time.monotonic() < end_time:
        load_mutated_file()
    print(f"{mutate.__name__}: {dict(outcomes)}")
    assert outcomes["error"] and outcomes["fit"]
