"""Files that come in no order of their own, as from Path.glob(), are sorted as a glob's are."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any, TypeGuard

from stoker.errors import SpecError


def is_unordered(value: object) -> TypeGuard[Iterable[Any]]:
    return isinstance(value, Iterator | Set) and not isinstance(value, type({}.keys()))


def with_files_in_order(keys: Mapping[str, Any]) -> dict[str, Any]:
    ambiguous: list[str] = []
    lists = 0

    def in_order(files: Any) -> Any:
        if not is_unordered(files):
            return files
        paths = list(files)
        if not all(isinstance(path, str | os.PathLike) for path in paths):
            return paths  # which is refused later
        by_bytes, by_numbers = sorted(paths), sorted(paths, key=_numeric_key)
        if by_bytes != by_numbers:
            ambiguous.append(os.fspath(by_bytes[0]))
        return by_numbers if keys.get("sort") == "numeric" else by_bytes

    def visit(holder: Mapping[str, Any], names_are_keys: bool = True) -> dict[str, Any]:
        nonlocal lists
        visited = dict(holder)
        for key, value in holder.items():
            if names_are_keys and key in ("values", "across"):
                lists += value is True or isinstance(value, list)  # they go by position too
            elif isinstance(value, Mapping):
                visited[key] = visit(value, names_are_keys=holder is not keys or key != "fields")
            elif names_are_keys and key == "files" and value is not None:
                lists += holder.get("per") != "stream"
                visited[key] = in_order(value)
        return visited

    ordered = visit(keys)
    if ambiguous and lists > 1 and keys.get("sort") is None:
        raise SpecError(
            f"{ambiguous[0]} and the files beside it come in one order by their bytes (10 before "
            "2) and in another by their numbers, and rows are paired by position. "
            'Set "sort" to "numeric" or "bytes".'
        )
    return ordered


def _numeric_key(path: str | os.PathLike[str]) -> tuple[list[tuple[str, int]], str]:
    """A number stands where its first digit would, and goes by its value."""
    name = os.fspath(path)
    pieces = re.findall("([0-9]+)|(.)", name, re.DOTALL)
    return [("0", int(digits)) if digits else (letter, 0) for digits, letter in pieces], name
