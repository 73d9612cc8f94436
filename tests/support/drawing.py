"""Draws files, and keys that read them, from a seed."""

import contextlib
from dataclasses import dataclass, field

import h5py
import numpy as np

from tests.support.reference import Column, Data, NothingToMeasure, reference_for

ROW_KINDS = ["plain", "list", "where", "by_part", "vlen", "offsets", "sparse"]
PATCH_KINDS = ["grid", "random"]


@dataclass
class Holder:
    """A file or a group. Under two axes it holds several parts."""

    file: int
    name: str
    parts: int
    rows: int  # of each part
    datasets: dict = field(default_factory=dict)
    attributes: dict = field(default_factory=dict)

    @property
    def count(self):
        return self.parts * self.rows


class Drawing:
    """Has `keys` for a stream, and its `reference`.

    The field "x" is of `kind`. With `size` it has about that many bytes, so that a plan for little
    memory can't keep it.
    """

    def __init__(self, directory, seed, kind, size=0):
        self.random, self.size = np.random.default_rng(seed), size
        self.kind = kind
        while not self.draw():
            pass
        self.write(directory)

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def number(self, least, most):
        return int(self.random.integers(least, most + 1))

    def chance(self, share):
        return self.random.random() < share

    def values(self, shape, dtype, has_gaps=False):
        values = self.random.integers(1, 100, shape, "u1").astype(dtype)
        if has_gaps and values.size:
            values.flat[self.random.integers(values.size, size=min(values.size // 20, 2))] = np.nan
        return values

    def draw(self):
        self.fields, self.columns, self.keys = {}, {}, {}
        self.draw_parts()
        if not len(self.part_of):
            return False
        if self.kind in PATCH_KINDS:
            self.draw_patches()
        else:
            self.draw_rows()
        self.keys["fields"] = self.fields
        self.data = Data(self.part_of, self.columns)
        try:
            self.reference = reference_for(self.data, self.keys)
        except NothingToMeasure:
            return False
        self.draw_facts()
        return len(self.reference.samples) >= (100 if self.size else 1)

    def draw_parts(self):
        is_dense = self.kind not in ("vlen", "offsets", "sparse")
        self.has_two_axes = is_dense and self.chance(0.25)
        self.has_groups = self.chance(0.6)
        self.files = self.number(1, 3) + (0 if self.has_groups else self.number(0, 2))
        names = [""]
        if self.has_groups:
            numbers = self.random.choice(13, self.number(1, 4), replace=False)
            names = [f"data/p{number}" for number in numbers]
            order = self.pick("listed", "bytes", "numeric")
            if order == "listed":
                self.keys["parts"] = names
            else:
                names.sort(key=None if order == "bytes" else lambda name: int(name[6:]))
                self.keys |= {"parts": "data/p*", "sort": order}
        self.holders = [
            Holder(file, name, self.number(1, 3) if self.has_two_axes else 1, 0)
            for file in range(self.files)
            for name in names
        ]
        parts = sum(holder.parts for holder in self.holders)
        longest = max(600 // parts, 12) if self.size else 16
        for holder in self.holders:
            holder.rows = self.pick(0, 1, *[self.number(2, longest)] * 6)
        rows = [holder.rows for holder in self.holders for _ in range(holder.parts)]
        self.part_of = np.repeat(np.arange(parts), rows)

    def store(self, name, arrays, axis=0):
        """Takes each holder's rows. Returns the keys that find them again."""
        for holder, array in zip(self.holders, arrays, strict=True):
            if self.has_two_axes:
                array = array.reshape(holder.parts, holder.rows, *array.shape[1:])
            holder.datasets[name] = np.moveaxis(array, [0, 1] if self.has_two_axes else 0, axis)
        return {"dataset": name} | ({"axis": axis} if axis else {})

    def axis_for(self, rank):
        """Where the rows lie among a row's own axes."""
        if self.has_two_axes:
            anywhere = self.random.choice(rank + 2, 2, replace=False).tolist()
            return [0, 1] if self.size else self.pick([0, 1], anywhere)
        return 0 if self.size else self.pick(0, 0, self.number(0, rank), -1)

    def add(self, name, keys, arrays, **more):
        self.fields[name] = keys
        self.columns[name] = Column([row for array in arrays for row in array], **more)

    def draw_rows(self):
        if self.chance(0.65):
            length, rate = self.number(1, 3 if self.size else 5), self.pick(1, 1, 2)
            window = {"length": length, "sampling_rate": rate, "stride": self.pick(1, 1, 2, 5)}
            if self.chance(0.7):
                total = self.pick((length - 1) * rate, self.number(0, (length - 1) * rate))
                before = self.number(0, total)
                window["pad"] = [before, total - before]
            self.keys["window"] = window | self.pick({}, {}, {"across": True})
        self.draw_field("x", self.kind, self.size)
        others = ROW_KINDS[:4] if self.has_two_axes else ROW_KINDS
        for number in range(self.number(0, 2)):
            self.draw_field(f"other{number}", self.pick(*others), 0)
        self.draw_label()
        self.draw_constants()

        count = len(self.part_of)
        kept = self.random.random(count) < 0.9
        rows = self.pick(None, None, kept, np.flatnonzero(kept).tolist(), "kept")
        if isinstance(rows, str):
            self.add_one_a_row("kept", kept)
        if rows is not None and kept.any():
            self.keys["rows"] = rows
        ways = ["rows", "parts"]
        if self.chance(0.3):
            groups = np.repeat(
                self.random.integers(0, 5, count), self.random.integers(1, 20, count)
            )
            self.add_one_a_row("station", groups[:count])
            self.keys["group"] = self.pick("station", groups[:count])
            ways += ["groups", "within_groups"]
        if self.chance(0.5):
            self.keys |= {"split": self.ranges(), "split_by": self.pick(*ways)}

    def ranges(self):
        if self.size:
            return [[0, 0.4], [0.5, 1]]
        return self.pick([[0, 0.8]], [[0.25, 1]], [[0, 0.4], [0.6, 1]])

    def add_one_a_row(self, name, values):
        arrays = np.split(values, np.cumsum([holder.count for holder in self.holders])[:-1])
        if self.chance(0.5):
            self.add(name, self.store(name, arrays, self.axis_for(0)), arrays)
        else:
            self.add(name, {"values": values}, arrays)

    def draw_field(self, name, kind, size):
        dtype = np.dtype("f8" if size else self.pick("u1", "i2", "i8", "f4", "f4", "f8"))
        has_gaps = dtype.kind == "f" and self.chance(0.5)
        rank = {"vlen": 1, "sparse": 1, "offsets": self.number(1, 2)}.get(kind)
        rank = rank or self.number(int(bool(size) or kind == "by_part"), 3)
        shape = [self.number(1, 5) for _ in range(rank)]
        if size:
            wanted = size / len(self.part_of) / dtype.itemsize
            shape[0] = int(wanted / np.prod(shape[1:])) + 1
        getattr(self, f"draw_{kind}")(name, shape, dtype, has_gaps)

        keys, rows = self.fields[name], self.columns[name].rows
        shapes = np.array([np.shape(row) for row in rows], int)
        is_ragged = kind in ("by_part", "vlen", "offsets")
        if is_ragged or (shapes.size and self.chance(0.15)):
            keys["ragged"] = True
            if not is_ragged or self.chance(0.5):
                cut = self.chance(0.5)
                axes = shapes.shape[1] if kind == "by_part" else 1
                limit = shapes.max(0)[:axes] + self.random.integers(-2 if cut else 0, 3, axes)
                limit = limit.clip(1).tolist()
                keys["ragged"] = limit[0] if axes == 1 and self.chance(0.5) else limit
                keys |= {"cut": True} if cut else {}
        first_whole = np.size(keys["ragged"]) if "ragged" in keys else 0
        if kind == "by_part":
            first_whole = shapes.shape[1]
        if kind == "where":
            first_whole = max(first_whole, self.columns[name].valid[0].ndim)
        self.draw_arithmetic(name, range(max(first_whole, bool(size)), shapes.shape[1]), has_gaps)
        if "window" in self.keys and self.chance(0.4):
            length = self.keys["window"]["length"]
            start = self.number(0, length - 1)
            keys["steps"] = [start, self.number(start + 1, length)]

    def draw_arithmetic(self, name, channel_axes, has_gaps):
        keys, column = self.fields[name], self.columns[name]
        is_large = self.size and name == "x"
        axis = self.pick(*channel_axes) if channel_axes else None
        if axis is not None and not is_large and self.chance(0.4):
            extent = column.rows[0].shape[-1 if "patch" in self.keys and axis else axis]
            columns = self.random.integers(-extent, extent, self.number(1, 3)).tolist()
            keys |= {"channel_axis": axis, "columns": columns}
        if self.chance(0.25):
            keys |= {"scale": self.pick(0.5, -2), "offset": self.pick(0, 3)}
        can_measure = "cut" not in keys and not ("patch" in self.keys and "rows" in self.keys)
        if can_measure and self.chance(0.25):
            keys |= {"normalize": "standard", "channel_axis": "none" if axis is None else axis}
        if has_gaps:
            ways = ["keep"] + ["drop"] * ("patch" not in self.keys)
            keys["missing"] = self.pick(*ways, *[-1] * ("normalize" not in keys))
        if is_large or self.chance(0.15):
            keys["dtype"] = "float64"
        has_edges = column.valid is None and all(np.size(row) for row in column.rows)
        keys |= self.pick({}, {"fill": 101}, {"fill": "edge"} if has_edges else {})

    def arrays(self, shape, dtype, has_gaps=False):
        return [self.values((holder.count, *shape), dtype, has_gaps) for holder in self.holders]

    def draw_plain(self, name, shape, dtype, has_gaps):
        arrays = self.arrays(shape, dtype, has_gaps)
        self.add(name, self.store(name, arrays, self.axis_for(len(shape))), arrays)

    def draw_list(self, name, shape, dtype, has_gaps):
        first, second = self.arrays(shape, dtype, has_gaps), self.arrays(shape, "u1")
        axis = self.axis_for(len(shape))
        keys = self.store(f"{name}_a", first, axis) | self.store(f"{name}_b", second, axis)
        arrays = [np.stack(pair, -1) for pair in zip(first, second, strict=True)]
        self.add(name, keys | {"dataset": [f"{name}_a", f"{name}_b"]}, arrays)

    def draw_where(self, name, shape, dtype, has_gaps):
        self.draw_plain(name, shape, dtype, has_gaps)
        prefix = shape[: self.number(0, len(shape))]
        valid = [array > 25 for array in self.arrays(prefix, "u1")]
        self.fields[name]["where"] = self.store(f"{name}_ok", valid, self.axis_for(len(prefix)))
        self.columns[name].valid = [np.array(row) for array in valid for row in array]

    def draw_by_part(self, name, shape, dtype, has_gaps):
        differs = self.random.random(len(shape)) < 0.6
        shapes = [shape + differs * self.random.integers(0, 3, len(shape)) for _ in self.holders]
        some = next(own for own, holder in zip(shapes, self.holders, strict=True) if holder.rows)
        arrays = [
            self.values((holder.count, *(own if holder.rows else some)), dtype, has_gaps)
            for own, holder in zip(shapes, self.holders, strict=True)
        ]
        self.add(name, self.store(name, arrays, self.axis_for(len(shape))), arrays)

    def pieces(self, holder, shape, dtype, has_gaps, least):
        """Returns a flat array, the places that cut it, and the rows between those."""
        lengths = self.random.integers(least, 2 * shape[0] + 1, holder.count)
        places = self.number(0, 3) + np.concatenate([[0], lengths.cumsum()])
        flat = self.values((places[-1] + self.number(0, 3), *shape[1:]), dtype, has_gaps)
        return flat, places, np.split(flat, places)[1:-1]

    def draw_vlen(self, name, shape, dtype, has_gaps):
        least = self.number(0, 1)
        arrays = [self.pieces(holder, shape, dtype, has_gaps, least)[2] for holder in self.holders]
        for holder, rows in zip(self.holders, arrays, strict=True):
            holder.datasets[name] = np.empty(len(rows), h5py.vlen_dtype(dtype))
            for place, row in enumerate(rows):
                holder.datasets[name][place] = row
        self.add(name, {"dataset": name}, arrays, varies=True)

    def draw_offsets(self, name, shape, dtype, has_gaps):
        least, arrays = self.number(0, 1), []
        for holder in self.holders:
            flat, places, rows = self.pieces(holder, shape, dtype, has_gaps, least)
            places = places.astype(self.pick("i4", "u4", "i8", "u8"))
            holder.datasets |= {name: flat, f"{name}_at": places}
            arrays.append(rows)
        self.add(name, {"dataset": name, "offsets": f"{name}_at"}, arrays, varies=True)

    def draw_sparse(self, name, shape, dtype, has_gaps):
        width = shape[0] + self.number(0, 40)
        arrays = self.arrays([width], dtype, has_gaps)
        for holder, dense in zip(self.holders, arrays, strict=True):
            dense[dense <= (10 if width > 1000 else 80)] = 0
            dense[self.random.random(len(dense)) < 0.05] = 0
            rows, columns = dense.nonzero()
            if self.chance(0.3):  # descending within each row, as 10x writes them
                rows, columns = dense[:, ::-1].nonzero()
                columns = width - 1 - columns
            index = self.pick("i4", "i8")
            holder.datasets |= {
                f"{name}/data": dense[rows, columns],
                f"{name}/indices": columns.astype(index),
                f"{name}/indptr": np.searchsorted(rows, np.arange(len(dense) + 1)).astype(index),
            }
            holder.attributes[name] = {
                "encoding-type": "csr_matrix",
                "encoding-version": "0.1.0",
                "shape": dense.shape,
            }
        self.add(name, {"dataset": name}, arrays)

    def draw_label(self):
        if self.chance(0.5):
            self.add_one_a_row("y", self.random.integers(0, 4, len(self.part_of)))
            self.fields["y"] |= self.pick({}, {"one_hot": 4, "dtype": "float32"})
            self.fields["y"] |= self.pick({}, {"fill": -1}, {"fill": "edge"})

    def draw_constants(self):
        """Fields that have one value for many rows."""

        def add(name, keys, values):
            rows = zip(values, self.holders, strict=True)
            self.add(name, keys, [[value] * holder.count for value, holder in rows])
            self.columns[name].is_windowed = False

        shape = [self.number(1, 3) for _ in range(self.number(0, 2))]
        values = [self.values(shape, "f4") for _ in self.holders]
        kind = self.pick(None, "attribute", "text", "part", "stream", "map", "slices")
        if kind == "text":
            texts = [self.pick("ant", "bee", "cat") for _ in self.holders]
            keys = {"attribute": "c", "classes": ["cat", "ant", "bee"]}
            add("c", keys, [np.int64(keys["classes"].index(text)) for text in texts])
            values = texts
        elif kind == "attribute":
            add("c", {"attribute": "c"}, values)
        elif kind == "part":
            add("c", {"dataset": "c", "per": "part"}, values)
        elif kind == "stream":
            values = values[:1] * len(values)
            add("c", {"dataset": "/c", "per": "stream"}, values)
        elif kind == "map" and not self.has_two_axes:
            names = [f"{holder.file}.h5/{holder.name}".rstrip("/") for holder in self.holders]
            by_name = dict(zip(names, values, strict=True))
            add("c", {"values": dict(reversed(by_name.items())), "dtype": "float32"}, values)
        elif kind == "slices" and self.has_two_axes:
            values = [self.values([holder.parts, *shape], "f4") for holder in self.holders]
            self.add("c", {"dataset": "c", "per": "part", "axis": 0}, [np.concatenate(values)])
            self.columns["c"] = Column([*np.concatenate(values)[self.part_of]], is_windowed=False)
        for holder, value in zip(self.holders, values, strict=True):
            if kind in ("attribute", "text"):
                holder.attributes["."] = {"c": value}
            elif kind in ("part", "slices", "stream"):
                holder.datasets["/c" if kind == "stream" else "c"] = value

    def draw_patches(self):
        rank = self.number(2 if self.size else 1, 3)
        lead, trail = self.pick((0, 0), (0, 0), (0, 1), (0 if self.has_two_axes else 1, 0))
        channels, dtype = self.number(1, 3), "f8" if self.size else self.pick("u1", "i2", "f4")
        side = 8
        if self.size:
            values = self.size / 8 / len(self.part_of) / channels ** (lead + trail)
            side = int(values ** (1 / (rank - 1))) + 1
        has_gaps = dtype[0] == "f" and self.chance(0.3)
        spread = side // 8 + 3
        raws, labels = [], []
        for holder in self.holders:
            size = [self.number(side - spread, side + spread) for _ in range(rank - 1)]
            row = [channels] * lead + size + [channels] * trail
            raws.append(self.values((holder.count, *row), dtype, has_gaps))
            share = self.pick(0, 2, 30, 30)
            labels.append((self.values((holder.count, *size), "u1") <= share).astype("u1") * 2)
        axis = [0, 1] if self.has_two_axes else 0
        self.add("x", self.store("x", raws, lead or axis), raws)
        self.add("label", self.store("label", labels, axis), labels)

        shape = [self.number(1, 6), *(self.number(side // 4, side) for _ in range(rank - 1))]
        if self.size:
            shape[1:] = [self.number(side // 4, side // 3) for _ in shape[1:]]
        patch = self.keys["patch"] = {"shape": shape}
        if self.kind == "random":
            patch["random"] = self.number(1, 6) + (
                150 // len(set(self.part_of)) if self.size else 0
            )
            if self.chance(0.5):
                patch["foreground"] = {"field": "label", "share": self.pick(0.3, 0.5, 1)}
        else:
            if self.chance(0.6):
                patch["stride"] = [self.number(extent // 2 + 1, extent + 2) for extent in shape]
            if self.chance(0.3):
                patch["foreground"] = {"field": "label", "above": self.pick(0, 0.13)}
        self.draw_constants()
        if self.chance(0.2):
            keys = self.keys | {"fields": self.fields}
            boxes = len(reference_for(Data(self.part_of, self.columns), keys).boxes)
            self.keys["rows"] = sorted({0, *self.random.integers(boxes, size=boxes).tolist()})
        if self.chance(0.4):
            self.keys |= {"split": self.ranges()} | self.pick({}, {"split_by": "parts"})
        self.draw_arithmetic("x", [0] * lead + [rank] * trail, has_gaps)
        self.fields["label"] |= self.pick({}, {"fill": 255}, {"fill": "edge"})
        self.fields["corner"] = {"info": "corner"}

    def draw_facts(self):
        for fact in ("part", "row"):
            if self.chance(0.5):
                self.fields[fact] = {"info": fact}
        for name in [name for name in self.fields if name == "x" or name.startswith("other")]:
            is_padded = (
                "patch" in self.keys
                or "window" in self.keys
                or self.reference.padded_axes(name) != slice(0)
            )
            for fact in ("mask", "extent"):
                if is_padded and self.chance(0.6):
                    self.fields[f"{name}_{fact}"] = {"info": fact, "of": name}

    def write_dataset(self, group, name, array):
        options = {}
        is_large = self.size and name.split("_")[0].split("/")[0] == "x"
        if array.ndim and array.size and self.chance(0.7):
            chunks = [self.number(1, extent) for extent in array.shape]
            if is_large:
                chunks = [self.number(extent // 3 + 1, extent) for extent in array.shape]
                while np.prod(chunks) > 30_000:
                    chunks[self.pick(0, np.argmax(chunks))] //= 2
                    chunks = [max(extent, 1) for extent in chunks]
            options = {"chunks": tuple(chunks)} | self.pick(
                {}, {"compression": 1}, {"compression": "lzf", "shuffle": array.dtype.kind != "O"}
            )
        if array.dtype.kind in "iuf" and self.chance(0.2):
            array = array.astype(array.dtype.newbyteorder(">"))
        dataset = group.create_dataset(name, array.shape, array.dtype, **options)
        if array.dtype.kind == "O":
            for place, row in enumerate(array):
                dataset[place] = row
        elif array.size:
            dataset[()] = array

    def write(self, directory):
        paths = [directory / f"{number}.h5" for number in range(self.files)]
        with contextlib.ExitStack() as stack:
            files = [
                stack.enter_context(h5py.File(path, "w", libver=self.pick("earliest", "v110")))
                for path in paths
            ]
            for holder in self.holders:
                group = files[holder.file].require_group(holder.name or "/")
                for name, array in holder.datasets.items():
                    if name not in group:
                        self.write_dataset(group, name, array)
                for name, attributes in holder.attributes.items():
                    group[name].attrs.update(attributes)
        self.keys["files"] = self.pick(paths, directory / "*.h5")
        self.parts = [
            (str(paths[holder.file]), holder.name + (f"[{part}]" if self.has_two_axes else ""))
            for holder in self.holders
            for part in range(holder.parts)
        ]
