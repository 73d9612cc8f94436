"""Takes a batch apart into unpadded samples for `map`, and puts its results together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker import _native
from stoker.errors import SpecError

Sample = dict[str, Any]


class _Ragged(NamedTuple):
    """A field's keys, in terms of a sample's axes."""

    rank: int
    axes: range  # that are padded
    is_windowed: bool  # then the first axis has the steps, and each has an extent
    fixed: dict[int, int]  # the axes that are padded to a given size
    fill: Any
    cuts: bool


class SampleShapes:
    def __init__(self, description: Mapping[str, Any]) -> None:
        fields = description["spec"]["fields"]
        shapes = {name: shape for name, _, shape, _ in description["layout"]}
        self._ragged = {
            name: _ragged_from(name, keys, description["rooms"][name], shapes[name])
            for name, keys in fields.items()
            if _native.extent_prefix + name in shapes
        }
        # Each fact's kind, and its subject.
        self._facts = {
            name: (keys["info"], keys["of"])
            for name, keys in fields.items()
            if keys.get("of") in self._ragged and not name.startswith(_native.extent_prefix)
        }

    def split(self, batch: Mapping[str, NDArray[Any]], count: int) -> list[Sample]:
        names = names_to_show(batch)
        samples = [{name: batch[name][place] for name in names} for place in range(count)]
        for name, ragged in self._ragged.items():
            extents = batch[_native.extent_prefix + name].reshape(count, -1, len(ragged.axes))
            masks = [fact for fact, about in self._facts.items() if about == ("mask", name)]
            for sample, extent in zip(samples, extents.max(axis=1).tolist(), strict=True):
                real = tuple(map(slice, extent))
                sample[name] = sample[name][(slice(None),) * ragged.axes.start + real]
                for mask in masks:
                    sample[mask] = sample[mask][(slice(None),) * ragged.is_windowed + real]
        return samples

    def sample_from(self, returned: Mapping[str, Any], given: Sample) -> Sample:
        result = {
            name: value if name in given and value is given[name] else _own_array(name, value)
            for name, value in returned.items()
        }
        self._refresh_facts(result, given)
        return result

    def _refresh_facts(self, result: Sample, given: Sample) -> None:
        """An extent or a mask that `map` has only passed on follows what it did to the field."""
        for fact, (kind, subject) in self._facts.items():
            value: Any = given[fact]
            shape = given[subject].shape
            ragged = self._ragged[subject]
            now: tuple[int, ...] = np.shape(result.get(subject, ()))
            if (
                not (fact in result and result[fact] is value)
                or now == shape
                or len(now) != ragged.rank
            ):
                continue
            if ragged.is_windowed:
                raise SpecError(
                    f'"map" changed the shape of "{subject}", so "{fact}" no longer fits its '
                    "steps. Change that too, or leave it out."
                )
            extent = [min(now[axis], ragged.fixed.get(axis, now[axis])) for axis in ragged.axes]
            fresh = np.ones(extent) if kind == "mask" else np.reshape(extent, np.shape(value))
            result[fact] = fresh.astype(value.dtype)

    def join(self, results: Sequence[Sample]) -> dict[str, NDArray[Any]]:
        for result in results:
            if result.keys() != results[0].keys():
                odd = min(result.keys() ^ results[0].keys(), key=str)
                raise SpecError(f'"map" returned "{odd}" for some samples of a batch, but not all.')
        return {
            name: self._joined(name, [np.asarray(result[name]) for result in results])
            for name in results[0]
        }

    def _joined(self, name: str, values: list[NDArray[Any]]) -> NDArray[Any]:
        ragged, ranks = self._padding_of(name), {value.ndim for value in values}
        if ragged is not None and len(ranks) == 1 and (ranks == {ragged.rank} or not ragged.fixed):
            return _padded(name, values, ragged)
        odd = next((value.shape for value in values if value.shape != values[0].shape), None)
        if odd is not None:
            raise SpecError(
                f'"map" returned "{name}" as {list(values[0].shape)} and as {list(odd)}. Give all '
                'samples one shape, or return them under the name of a field that is "ragged".'
            )
        return np.stack(values)

    def _padding_of(self, name: str) -> _Ragged | None:
        kind, subject = self._facts.get(name, (None, name))
        ragged = self._ragged.get(subject)
        if ragged is None or kind != "mask":
            return None if kind else ragged
        lead = ragged.axes.start - ragged.is_windowed  # the axes that a mask lacks
        fixed = {axis - lead: size for axis, size in ragged.fixed.items() if axis in ragged.axes}
        return ragged._replace(rank=ragged.axes.stop - lead, fixed=fixed, fill=0)


def names_to_show(batch: Mapping[str, Any]) -> list[str]:
    return [name for name in batch if not name.startswith(_native.extent_prefix)]


def _own_array(name: str, value: Any) -> NDArray[Any]:
    """A copy, since `map` may fill the same buffer for its next sample."""
    array = np.asarray(value)
    if array.dtype == object and not isinstance(value, np.ndarray):
        raise SpecError(
            f'"map" returned "{name}" as {type(value).__name__}, which makes no array of numbers '
            "or text."
        )
    return array.copy()


def _ragged_from(
    name: str, keys: Mapping[str, Any], room: Mapping[str, Any], shape: list[int]
) -> _Ragged:
    lead, (first, end) = int(room["is_windowed"]), room["axes"]
    if shape[lead + first : lead + end] != room["shape"][first:end]:
        raise SpecError(
            f'field "{name}" has a "shape", so "map" could not see it unpadded. Reshape it there.'
        )
    given = [] if keys["ragged"] is True else keys["ragged"]
    fixed = {lead + axis: size for axis, size in enumerate(given) if first <= axis < end}
    fill = keys.get("fill", 0)
    fill = float(fill["number"]) if isinstance(fill, dict) else fill
    axes = range(lead + first, lead + end)
    return _Ragged(len(shape), axes, bool(lead), fixed, fill, keys.get("cut", False))


def _padded(name: str, values: list[NDArray[Any]], ragged: _Ragged) -> NDArray[Any]:
    largest = [max(sizes) for sizes in zip(*(value.shape for value in values), strict=True)]
    shape = [ragged.fixed.get(axis, size) for axis, size in enumerate(largest)]
    if not ragged.cuts and any(size > room for size, room in zip(largest, shape, strict=True)):
        raise SpecError(
            f'"map" returned "{name}" as large as {largest}, but "ragged" pads it to {shape}. '
            'Give that a larger shape, or set "cut".'
        )
    batch = np.empty((len(values), *shape), np.result_type(*{value.dtype for value in values}))
    for place, value in enumerate(values):
        value = value[tuple(map(slice, shape))]
        if value.shape == batch.shape[1:]:
            batch[place] = value
        elif ragged.fill == "edge" and value.size:
            rest = [(0, room - size) for room, size in zip(shape, value.shape, strict=True)]
            batch[place] = np.pad(value, rest, "edge")
        else:
            batch[place] = _fill_for(name, ragged.fill, batch.dtype)
            batch[place][tuple(map(slice, value.shape))] = value
    return batch


def _fill_for(name: str, fill: Any, dtype: np.dtype[Any]) -> Any:
    fill = 0 if fill == "edge" else fill
    with np.errstate(invalid="ignore"):
        held = np.array(fill).astype(dtype)
    if dtype.kind in "biu" and held != fill:
        raise SpecError(
            f'"map" returned "{name}" as {dtype}, which can\'t hold its "fill", {fill}.'
        )
    return held
