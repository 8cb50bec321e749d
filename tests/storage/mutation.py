"""Edits of a saved file that keep its checksum valid, and a record of what loading it does."""

import json
import sys
from contextlib import contextmanager

import h5py

from numpyro_bnp.storage import netcdf

_recordings = []
# Events through which code or data could act outside the process, or code could be run.
_AUDITED = (
    *("open", "import", "exec", "os.", "shutil.", "socket.", "subprocess.", "ctypes."),
    *("pickle.", "marshal.", "urllib.", "glob.", "tempfile.", "builtins.input", "builtins.break"),
)


def _record_event(event, arguments):
    if _recordings and event.startswith(_AUDITED):
        _recordings[-1].append((event, arguments[0] if arguments else None))


sys.addaudithook(_record_event)


@contextmanager
def record_audit_events():
    """Yield a list that receives the name and the first argument of each audited event."""
    _recordings.append([])
    try:
        yield _recordings[-1]
    finally:
        _recordings.pop()


def read_attributes(path):
    """Return the JSON attributes by group. A file of version 1 or 2 has one, at the root."""
    with h5py.File(path) as file:
        if "structure" in file.attrs:
            return {"/": {"structure": json.loads(file.attrs["structure"])}}
    groups = netcdf.read_groups(path, has_checksum=False)
    return {name: group.attributes for name, group in groups.items() if name}


def write_attributes(path, attributes):
    with h5py.File(path, "r+") as file:
        for name, values in attributes.items():
            for key in [key for key in file[name].attrs if name != "/" and key[0] != "_"]:
                del file[name].attrs[key]
            file[name].attrs.update({key: json.dumps(value) for key, value in values.items()})
    return path if "/" in attributes else update_checksum(path)


def update_checksum(path):
    groups = netcdf.read_groups(path, has_checksum=False)
    del groups[""]
    with h5py.File(path, "r+") as file:
        file.attrs["checksum"] = netcdf.compute_checksum(groups)
    return path


def replace_in_attributes(path, old, new):
    text = json.dumps(read_attributes(path))
    assert old in text
    return write_attributes(path, json.loads(text.replace(old, new)))
