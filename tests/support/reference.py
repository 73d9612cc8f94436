"""What a stream's keys mean, in NumPy. It knows nothing of how the values are stored."""

import itertools
from dataclasses import dataclass

import numpy as np


@dataclass
class Column:
    """A field's stored values, one for each row of the stream."""

    rows: list
    valid: list | None = None
    is_windowed: bool = True
    varies: bool = False  # along its first axis, whatever the rows happen to be


@dataclass
class Data:
    part_of: np.ndarray  # for each row
    columns: dict

    def value_of(self, field):
        """Of a key that takes a field."""
        return np.array(self.columns[field].rows) if isinstance(field, str) else np.asarray(field)


def in_split(count, ranges):
    place = np.arange(count)
    inside = [(int(a * count + 1e-9) <= place) & (place < int(b * count + 1e-9)) for a, b in ranges]
    return np.any(inside, 0)


def split(rows, groups, keys):
    ranges, groups = keys.get("split", [[0, 1]]), groups[rows]
    if keys.get("split_by") in ("groups", "parts") or "patch" in keys:
        in_order = np.array(list(dict.fromkeys(groups)))
        return rows[np.isin(groups, in_order[in_split(len(in_order), ranges)])]
    if keys.get("split_by") == "within_groups" and len(rows):
        parts = [rows[groups == group] for group in set(groups)]
        return np.sort(np.concatenate([part[in_split(len(part), ranges)] for part in parts]))
    return rows[in_split(len(rows), ranges)]


def pad_to(value, shape, fill):
    """Cuts or pads the leading axes."""
    value = value[(*map(slice, shape), ...)]
    widths = [(0, extent - value.shape[axis]) for axis, extent in enumerate(shape)]
    if not any(after for _, after in widths):
        return value
    widths += [(0, 0)] * (value.ndim - len(shape))
    if fill == "edge":
        return np.pad(value, widths, "edge")
    return np.pad(value, widths, constant_values=fill)


def mask_of(extent, shape):
    return pad_to(np.ones(extent, bool), shape, False)


def extent_of(extent):
    return np.array(extent[0] if len(extent) == 1 else extent, "i8")


def measure(rows, valid, axis):
    """The mean and deviation of each channel, shaped to suit a row."""
    if valid:
        rows = [np.where(ok.T, row.T, np.nan).T for row, ok in zip(rows, valid, strict=True)]
    shape = [1] * rows[0].ndim
    if axis == "none" or not shape:
        table = np.concatenate([row.reshape(-1, 1) for row in rows])
    else:
        shape[axis] = rows[0].shape[axis]
        table = np.concatenate(
            [np.moveaxis(row, axis, -1).reshape(-1, shape[axis]) for row in rows]
        )
    if np.isnan(table).all(0).any():
        raise NothingToMeasure
    mean, deviation = np.nanmean(table, 0), np.nanstd(table, 0)
    return mean.reshape(shape), np.where(deviation == 0, 1, deviation).reshape(shape)


class NothingToMeasure(Exception):
    pass


class Reference:
    """`samples` has the indices of a pass, and `batch` their values."""

    def __init__(self, data, keys, parent=None):
        self.data, self.keys = data, keys
        self.fields = {name: keys for name, keys in keys["fields"].items() if "info" not in keys}
        self.statistics = parent.statistics if parent else {}
        self.gaps = {}

    def convert(self, name, measured):
        keys, column = self.fields[name], self.data.columns[name]
        rows, axis = [np.asarray(row) for row in column.rows], keys.get("channel_axis", -1)
        if "patch" in self.keys and axis != "none" and axis > 0:
            axis -= 1  # a box has the rows' axis too
        dtype = "f4" if keys.keys() & {"scale", "normalize"} else rows[0].dtype
        if "columns" in keys:
            rows = [row.take(keys["columns"], axis) for row in rows]
        if keys.get("missing") == "drop":
            self.gaps[name] = [np.array(np.isnan(row)) for row in rows]
            for gaps, ok in zip(self.gaps[name], column.valid or [], strict=False):
                gaps[~ok] = False
        elif not isinstance(keys.get("missing", "keep"), str):
            rows = [np.nan_to_num(row, nan=keys["missing"]) for row in rows]
        if "scale" in keys:
            rows = [row.astype("f8") * keys["scale"] + keys["offset"] for row in rows]
        if "normalize" in keys and len(measured):
            if name not in self.statistics:
                valid = column.valid and [column.valid[row] for row in measured]
                chosen = [rows[row].astype("f8") for row in measured]
                self.statistics[name] = measure(chosen, valid, axis)
            mean, deviation = self.statistics[name]
            rows = [(row - mean) / deviation for row in rows]
        if "one_hot" in keys:
            rows = [np.eye(keys["one_hot"])[row] for row in rows]
        rows = [np.array(row, keys.get("dtype", dtype)) for row in rows]
        for row, ok in zip(rows, column.valid or [], strict=False):
            row[~ok] = keys.get("fill", 0)
        return rows

    def chosen(self, count):
        rows = self.keys.get("rows")
        if rows is None:
            return np.arange(count)
        return (
            np.array(rows) if isinstance(rows, list) else np.flatnonzero(self.data.value_of(rows))
        )


class Rows(Reference):
    """A sample is a row or a window."""

    def __init__(self, data, keys, parent=None):
        super().__init__(data, keys, parent)
        groups = data.value_of(keys["group"]) if "group" in keys else data.part_of
        by_parts = keys.get("split_by") == "parts"
        rows = split(self.chosen(len(groups)), data.part_of if by_parts else groups, keys)
        self.values = {name: self.convert(name, rows) for name in self.fields}

        window = {"length": 1, "stride": 1, "sampling_rate": 1, "pad": [0, 0]}
        window |= keys.get("window", {})
        breaks = np.diff(rows) > 1
        if not window.get("across"):
            breaks |= np.diff(data.part_of[rows]) != 0
        if "group" in keys:
            breaks |= groups[rows][1:] != groups[rows][:-1]
        offsets = np.arange(window["length"]) * window["sampling_rate"]
        self.windows = {}
        for series in np.split(rows, np.flatnonzero(breaks) + 1):
            for start in range(0, len(series) + sum(window["pad"]) - offsets[-1], window["stride"]):
                steps = start - window["pad"][0] + offsets
                real = (steps >= 0) & (steps < len(series))
                self.windows[series[start]] = series[steps.clip(0, len(series) - 1)], real
        self.samples = [index for index in self.windows if not self.is_dropped(index)]

    def has_steps(self, name):
        return "window" in self.keys and self.data.columns[name].is_windowed

    def steps(self, name, index):
        """Each step's row, whether it lies in the series, and whether its values are delivered."""
        if not self.has_steps(name):
            return [(index, True, True)]
        keys = self.fields[name]
        steps = [
            (row, real, real or keys.get("fill") == "edge")
            for row, real in zip(*self.windows[index], strict=True)
        ]
        return steps[slice(*keys.get("steps", [None]))]

    def limit(self, name):
        ragged = self.fields[name].get("ragged", True)
        return [] if ragged is True else np.atleast_1d(ragged).tolist()

    def is_dropped(self, index):
        return any(
            gaps[row][(*map(slice, self.limit(name)), ...)].any()
            for name, gaps in self.gaps.items()
            for row, _, is_delivered in self.steps(name, index)
            if is_delivered
        )

    def padded_axes(self, name):
        shapes = np.array([row.shape for row in self.values[name]], int)
        differs = (shapes != shapes[0]).any(0)
        limit = self.limit(name)
        differs[: len(limit)] |= shapes[0, : len(limit)] != limit
        differs[:1] |= self.data.columns[name].varies
        differs[:1] |= "ragged" in self.fields[name] and not differs.any()
        axes = np.flatnonzero(differs)
        return slice(axes[0], axes[-1] + 1) if len(axes) else slice(0)

    def shape(self, name, indices):
        """Of one step, in this batch."""
        values, limit = self.values[name], self.limit(name)
        largest = np.zeros(values[0].ndim, int)
        if self.fields[name].get("ragged") is True:
            steps = [step for index in indices for step in self.steps(name, index)]
            largest += values[0].shape
            largest[self.padded_axes(name)] = 0
            values = [values[row] for row, _, is_delivered in steps if is_delivered]
        shape = np.max([largest, *(row.shape for row in values)], 0).astype(int).tolist()
        return limit + shape[len(limit) :]

    def field(self, name, indices, info=None):
        values, fill = self.values[name], self.fields[name].get("fill", 0)
        shape, axes = self.shape(name, indices), info and self.padded_axes(name)

        def step(row, real, is_delivered):
            if info is None and is_delivered:
                return pad_to(values[row], shape, fill)
            if info is None:
                return np.full(shape, fill, values[row].dtype)
            extent = np.minimum(values[row].shape, shape).astype(int)[axes] * real
            if info == "mask":
                return mask_of(extent, shape[axes]) & real
            return extent_of(extent) if len(extent) else np.int64(real)

        batch = np.array([[step(*each) for each in self.steps(name, index)] for index in indices])
        if info == "extent" and not shape[axes]:
            return batch.sum(1)
        return batch if self.has_steps(name) else batch[:, 0]

    def batch(self, indices, corners=None):
        part_of, batch = self.data.part_of, {}
        for name, keys in self.keys["fields"].items():
            if keys.get("info") == "part":
                batch[name] = part_of[indices]
            elif keys.get("info") == "row":
                batch[name] = indices - np.searchsorted(part_of, part_of[indices])
            else:
                batch[name] = self.field(keys.get("of", name), indices, keys.get("info"))
        return batch


class Patches(Reference):
    """A sample is a box. The corners of random ones must be told."""

    def __init__(self, data, keys, parent=None):
        super().__init__(data, keys, parent)
        patch = keys["patch"]
        self.shape = np.array(patch["shape"])
        labels = self.volumes("label", data.columns["label"].rows)
        self.sizes = {part: np.array(label.shape) for part, label in labels.items()}
        self.foreground = {part: np.nan_to_num(label) != 0 for part, label in labels.items()}
        self.boxes = [
            (part, number, corner)
            for part, size in self.sizes.items()
            for number, corner in enumerate(self.corners(size))
        ]
        part_of = np.array([part for part, _, _ in self.boxes])
        rows = split(self.chosen(len(self.boxes)), part_of, keys)
        above = patch.get("foreground", {}).get("above")
        self.samples = [row for row in rows.tolist() if above is None or self.share(row) > above]
        measured = np.flatnonzero(np.isin(data.part_of, part_of[rows]))
        self.values = {
            name: self.volumes(name, self.convert(name, measured)) for name in self.fields
        }

    def corners(self, size):
        patch = self.keys["patch"]
        if "random" in patch:
            return [None] * patch["random"]
        lasts = np.maximum(size - self.shape, 0)
        strides = patch.get("stride", self.shape)
        starts = [[*range(0, last, step), last] for last, step in zip(lasts, strides, strict=True)]
        return list(itertools.product(*starts))

    def lead(self, name):
        """How many whole axes come before those that are cut."""
        axis = self.fields[name].get("axis", 0)
        return 0 if isinstance(axis, list) else axis

    def volumes(self, name, rows):
        volumes = {}
        for part in np.unique(self.data.part_of):
            own = [rows[row] for row in np.flatnonzero(self.data.part_of == part)]
            is_cut = self.data.columns[name].is_windowed
            volumes[part] = np.stack(own, self.lead(name)) if is_cut else own[0]
        return volumes

    def share(self, index):
        part, _, corner = self.boxes[index]
        box = self.foreground[part][tuple(map(slice, corner, corner + self.shape))]
        return box.sum() / self.shape.prod()

    def is_centred(self, part, corner):
        """Whether a box around some value that is not 0 would have this corner."""
        last = np.maximum(self.sizes[part] - self.shape, 0)
        centre = corner + self.shape // 2
        first, stop = np.where(corner == 0, 0, centre), centre + 1
        stop = np.where(corner == last, self.sizes[part], stop)
        return self.foreground[part][tuple(map(slice, first, stop))].any()

    def sample(self, name, index, corner):
        keys, (part, number, own_corner) = self.keys["fields"][name], self.boxes[index]
        corner = np.array(corner if own_corner is None else own_corner, "i8")
        assert ((corner >= 0) & (corner <= np.maximum(self.sizes[part] - self.shape, 0))).all()
        if "info" in keys:
            extent = np.minimum(self.sizes[part], self.shape)
            if keys["info"] == "mask":
                return mask_of(extent, self.shape)
            facts = {"part": part, "row": number, "corner": corner, "extent": extent_of(extent)}
            return facts[keys["info"]]
        volume, lead = self.values[name][part], self.lead(name)
        if not self.data.columns[name].is_windowed:
            return volume
        rest = volume[(*[slice(None)] * lead, *(slice(start, None) for start in corner))]
        return pad_to(rest, [*volume.shape[:lead], *self.shape], keys.get("fill", 0))

    def batch(self, indices, corners):
        boxes = list(zip(indices, corners, strict=True))
        return {
            name: np.array([self.sample(name, *box) for box in boxes])
            for name in self.keys["fields"]
        }


def reference_for(data, keys, parent=None):
    return (Patches if "patch" in keys else Rows)(data, keys, parent)
