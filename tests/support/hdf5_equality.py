"""Whether a repacked file holds what its source does, as h5py sees the two."""

import h5py
import numpy as np


def assert_same_file(source, copy, orders=None):
    """`orders` has, for each shuffled dataset, the source's row for each row of the copy."""
    with h5py.File(source) as first, h5py.File(copy) as second:
        Comparison(first, second, orders or {}).objects(first["/"], second["/"])


class Comparison:
    def __init__(self, first, second, orders):
        self.files = first, second
        self.orders = orders
        self.counterparts = {}

    def objects(self, first, second):
        if first in self.counterparts:
            assert self.counterparts[first] == second, first.name
            return
        self.counterparts[first] = second
        assert type(first) is type(second), first.name
        assert list(first.attrs) == list(second.attrs), first.name
        for name in first.attrs:
            types = (owner.attrs.get_id(name).get_type() for owner in (first, second))
            assert next(types) == next(types), (first.name, name)
            self.values(first.attrs[name], second.attrs[name], f"{first.name}: {name}")
        if isinstance(first, h5py.Group):
            self.groups(first, second)
        elif isinstance(first, h5py.Dataset):
            self.datasets(first, second)
        else:
            assert first.id == second.id, first.name

    def groups(self, first, second):
        assert list(first) == list(second), first.name
        for name in first:
            links = first.get(name, getlink=True), second.get(name, getlink=True)
            assert (type(links[0]), vars(links[0])) == (type(links[1]), vars(links[1])), name
            if isinstance(links[0], h5py.HardLink):
                self.objects(first[name], second[name])

    def datasets(self, first, second):
        creation = second.id.get_create_plist()
        assert (creation.get_layout(), second.external) == (h5py.h5d.CONTIGUOUS, None), first.name
        assert (first.shape, first.id.get_type()) == (second.shape, second.id.get_type())
        if first.dtype.kind in "iuf":
            self.values(first.fillvalue, second.fillvalue, first.name)
        self.values(
            first[()][self.orders[first.name[1:]]] if first.name[1:] in self.orders else first[()],
            second[()],
            first.name,
        )

    def values(self, first, second, place):
        if isinstance(first, h5py.Reference):
            self.references(first, second, place)
        elif isinstance(first, (np.ndarray, np.void)) and first.dtype.names:
            for member in first.dtype.names:
                self.values(first[member], second[member], place)
        elif isinstance(first, np.ndarray) and first.dtype.hasobject:
            assert first.shape == second.shape, place
            for pair in zip(first.flat, second.flat, strict=True):
                self.values(*pair, place)
        elif isinstance(first, (np.ndarray, np.generic)):
            assert (first.shape, first.dtype) == (second.shape, second.dtype), place
            assert first.tobytes() == second.tobytes(), place
        else:
            assert first == second, place

    def references(self, first, second, place):
        assert bool(first) == bool(second), place
        if not first:
            return
        targets = self.files[0][first], self.files[1][second]
        assert targets[1] == self.files[1][targets[0].name], place
        if isinstance(first, h5py.RegionReference):
            self.values(targets[0][first], targets[1][second], place)
