"""Opens netCDF4's datasets, groups and variables again in a worker."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from stoker.hosted.arrays import Reduction
from stoker.hosted.mappings import FileName, open_files_of

# What each variable has been told to do with its values.
_SWITCHES = {
    "mask": "set_auto_mask",
    "scale": "set_auto_scale",
    "always_mask": "set_always_mask",
    "chartostring": "set_auto_chartostring",
}


def name_of_dataset(dataset: Any) -> FileName:
    """The library tells only the name that it was given, which may be of another directory."""
    given = os.path.normpath(dataset.filepath())
    held = {path: int(number) for number, path in open_files_of(os.getpid())}
    found = {path for path in held if path == given or path.endswith(f"/{given}")}
    if len(found := found or held.keys() & {os.path.realpath(given)}) != 1:
        raise TypeError("its name doesn't tell which file it is, so it can't be opened again")
    return FileName.of_descriptor(held[found.pop()])


def reduce_part(netcdf: Any, value: Any) -> Reduction | None:
    """As a look-up in its parent, so that each file is opened once."""
    if type(value) is netcdf.Variable:
        return _member, (value.group(), "variables", value.name)
    if type(value) is netcdf.Group:
        return _member, (value.parent, "groups", value.name)
    return None


def switches_of(dataset: Any) -> list[list[bool]]:
    return [[getattr(variable, name) for name in _SWITCHES] for variable in _variables_in(dataset)]


def open_dataset(name: FileName, switches: list[list[bool]]) -> Any:
    import netCDF4

    dataset = netCDF4.Dataset(name.checked())
    for variable, settings in zip(_variables_in(dataset), switches, strict=True):
        for setter, setting in zip(_SWITCHES.values(), settings, strict=True):
            getattr(variable, setter)(setting)
    return dataset


def _variables_in(group: Any) -> Iterator[Any]:
    for name in sorted(group.variables):
        yield group.variables[name]
    for name in sorted(group.groups):
        yield from _variables_in(group.groups[name])


def _member(parent: Any, kind: str, name: str) -> Any:
    return getattr(parent, kind)[name]
