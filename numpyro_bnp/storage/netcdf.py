"""Groups as one netCDF-4 file, written atomically and read without side effects.

The root has plain attributes. Those of every other group are JSON text.
"""

import contextlib
import hashlib
import json
import mmap
import os
import re
import shutil
import struct
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

from numpyro_bnp.data.memory import MemoryLimitError, check_memory
from numpyro_bnp.storage.groups import Datasets, Group, Groups

_ROOT_ATTRIBUTES = "format format_version package_version checksum structure family_fingerprint"
_MAX_GROUP_DEPTH = 2
_BARE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"
# HDF5 would look for any other filter in a shared library.
_BUILT_IN_FILTERS = {h5py.h5z.FILTER_FLETCHER32, h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE}
# The header of a global heap or of an object in it: 2 bytes, 6 more, and then a size.
_HEAP_HEADER = struct.Struct("<H6xQ")


def validate_output_path(path: Path) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no directory {str(path.parent)!r}")
    if path.is_dir():
        raise IsADirectoryError(f"{str(path)!r} is a directory; give the name of a file")
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise PermissionError(
            f"no file can be created in {str(path.parent)!r}: {error.strerror}"
        ) from error


def convert_to_groups(datasets: Datasets) -> Groups:
    """Return the groups as `read_groups` would, with tuples as lists."""
    return {
        name: Group(json.loads(json.dumps(each.attrs)), {str(k): v.values for k, v in each.items()})
        for name, each in datasets.items()
    }


def compute_checksum(groups: Groups) -> str:
    """HDF5's own checksums cover neither text attributes nor the index of an array's chunks."""
    digest = hashlib.sha256()
    for path, (attributes, arrays) in sorted(groups.items()):
        digest.update(json.dumps([path, attributes], sort_keys=True).encode())
        for name, array in sorted(arrays.items()):
            digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
            digest.update(np.ravel(array).data)
    return digest.hexdigest()


def write_file(path: Path, header: Mapping[str, Any], datasets: Datasets) -> None:
    """Write a temporary file and then rename it, so that `path` never holds half a file.

    This also deletes the temporary files that earlier, killed saves to `path` left.
    """
    validate_output_path(path)
    prefix = "." + hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]
    temporary = path.with_name(f"{prefix}.{uuid.uuid4().hex}.partial")
    root = xr.Dataset(attrs={**header, "checksum": compute_checksum(convert_to_groups(datasets))})
    nodes = {
        f"/{name}": dataset.assign_attrs({k: json.dumps(v) for k, v in dataset.attrs.items()})
        for name, dataset in datasets.items()
    }
    encoding = {name: {key: {"_FillValue": None} for key in node} for name, node in nodes.items()}
    tree = xr.DataTree.from_dict({"/": root} | nodes)
    try:
        temporary.touch()
        start_time = temporary.stat().st_mtime_ns  # by the file system's clock
        if path.exists():
            shutil.copymode(path, temporary)
        tree.to_netcdf(temporary, engine="h5netcdf", encoding=encoding)
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    for other in path.parent.glob(f"{prefix}.*.partial"):
        with contextlib.suppress(OSError):  # a concurrent save has renamed it
            if other.stat().st_mtime_ns < start_time:
                other.unlink()


def _validate_heaps(path: Path) -> None:
    """HDF5 2.0 keeps text in global heaps, and loops forever over an object of zero length."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for start in [match.start() for match in re.finditer(b"GCOL\x01", content)]:
            end = start + _HEAP_HEADER.unpack_from(content, start)[1]
            offset = start + _HEAP_HEADER.size
            while offset + _HEAP_HEADER.size <= end <= len(content):
                index, size = _HEAP_HEADER.unpack_from(content, offset)
                # Object 0 is the free space, whose size includes its header.
                length = _HEAP_HEADER.size + -(-size // 8) * 8 if index else size
                if not 0 < length <= end - offset:
                    raise ValueError(f"the heap object at byte {offset} has length {length}")
                offset += length


@contextlib.contextmanager
def _open_file(path: Path) -> Iterator[h5py.File]:
    path.open("rb").close()  # for the usual errors about a file that is not there
    try:
        _validate_heaps(path)
        with h5py.File(path) as file:
            yield file
    except MemoryLimitError:
        raise
    except Exception as error:  # h5py raises many types for a damaged file
        raise ValueError(
            f"{str(path)!r} is not a whole netCDF file: it is cut short, damaged or of another kind"
        ) from error


def _read_attribute(group: h5py.Group, name: str) -> Any:
    value = np.squeeze(group.attrs[name]).tolist()
    return value.decode() if isinstance(value, bytes) else value


def _read_root_attributes(file: h5py.File) -> dict[str, Any]:
    return {k: _read_attribute(file, k) for k in _ROOT_ATTRIBUTES.split() if k in file.attrs}


def read_header(path: Path) -> dict[str, Any]:
    """Return the attributes of the root."""
    with _open_file(path) as file:
        return _read_root_attributes(file)


def _find_nodes(group: h5py.Group, depth: int = 0) -> Iterator[tuple[h5py.Group, dict[str, Any]]]:
    """Yield each group with its variables, none of which may refer to another file."""
    variables = {}
    for name in group:
        if not isinstance(group.get(name, getlink=True), h5py.HardLink) or depth > _MAX_GROUP_DEPTH:
            raise ValueError(f"{name!r} is a link, or is nested too deeply")
        if isinstance(node := group[name], h5py.Group):
            yield from _find_nodes(node, depth + 1)
            continue
        if node.external or node.is_virtual or node.dtype.kind not in "biuf":
            raise ValueError(f"the variable {name!r} is not an array of numbers in the file")
        properties = node.id.get_create_plist()
        filters = {properties.get_filter(i)[0] for i in range(properties.get_nfilters())}
        if not filters <= _BUILT_IN_FILTERS:
            raise ValueError(f"the variable {name!r} needs an HDF5 plugin")
        if not node.attrs.get("NAME", b"").startswith(_BARE_DIMENSION):
            variables[name] = node
    yield group, variables


def read_groups(path: Path, has_checksum: bool) -> Groups:
    """Return the groups by their paths, and the root under ""."""
    groups = {}
    with _open_file(path) as file:
        header, nodes = _read_root_attributes(file), list(_find_nodes(file))
        num_bytes = sum(each.nbytes for _, variables in nodes for each in variables.values())
        check_memory(repr(str(path)), num_bytes / 8, "it is damaged, or needs a larger machine")
        for group, variables in nodes:
            names = [name for name in group.attrs if name[0] != "_"] if group != file else []
            attributes = {name: json.loads(_read_attribute(group, name)) for name in names}
            # netCDF has no booleans, so xarray writes them as bytes with an attribute `dtype`.
            arrays = {
                name: variable[...].astype(bool) if "dtype" in variable.attrs else variable[...]
                for name, variable in variables.items()
            }
            groups[group.name[1:]] = Group(attributes, arrays)
    root = groups.pop("")._replace(attributes=header)
    if has_checksum and header.get("checksum") != compute_checksum(groups):
        raise ValueError(f"{str(path)!r} is damaged: its contents do not match its checksum")
    return groups | {"": root}
