"""HDF5 files written by h5py, and streams compared with what h5py reads back."""

import hashlib
import itertools

import h5py
import numpy as np

import stoker


def values(shape, dtype="f4", seed=0):
    random = np.random.default_rng(seed)
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return random.normal(size=shape).round(1).astype(dtype)
    if dtype.kind == "b":
        return random.random(shape) < 0.5
    limits = np.iinfo(dtype)
    return random.integers(limits.min, limits.max, shape, dtype.newbyteorder("=")).astype(dtype)


def write(path, datasets, file_options=None, **options):
    """A dataset is an array, or an array with options of its own."""
    with h5py.File(path, "w", **(file_options or {})) as file:
        for name, dataset in datasets.items():
            data, own = dataset if isinstance(dataset, tuple) else (dataset, options)
            file.create_dataset(name, data=data, **own)
    return path


def write_plain_and_zipped(directory, rows, columns=2000):
    """One array stored both ways, so that a stream can have any plan."""
    x = values((rows, columns))
    zipped = (x, {"chunks": (20, 500), "compression": 1})
    return write(directory / "data.h5", {"plain": x, "zipped": zipped, "y": np.arange(rows)})


def read(paths, name):
    parts = []
    for path in paths if isinstance(paths, list) else [paths]:
        with h5py.File(path) as file:
            parts.append(file[name][...])
    return np.concatenate(parts)


def check_epoch(loader, expected):
    """Every row arrives once, with each field's own values. Returns the order."""
    order = []
    for batch in loader:
        assert list(batch) == list(expected)
        for name, array in expected.items():
            assert batch[name].dtype == array.dtype.newbyteorder("=")
            np.testing.assert_array_equal(batch[name], array[batch.indices], err_msg=name)
        order.extend(batch.indices.tolist())
    assert sorted(order) == list(range(len(next(iter(expected.values())))))
    return order


def readers_of(path, fields=None):
    """Which path serves each field. Were the index distrusted after all, a Loader would warn."""
    return {
        name: field["reader"]
        for name, field in stoker.inspect(path, fields)["plan"]["fields"].items()
    }


def endless(loader):
    return itertools.chain.from_iterable(itertools.repeat(loader))


def digest(batch):
    hashed = hashlib.sha256(batch.indices)
    for array in batch.values():
        hashed.update(array)
    return hashed.hexdigest()


def digests(loader, batches):
    return [digest(batch) for batch in itertools.islice(endless(loader), batches)]


def deliver(files, field, **keys):
    """All rows of one field, in order."""
    with stoker.Loader(files, {"x": field}, shuffle=False, batch_size=500, **keys) as loader:
        return np.concatenate([batch["x"] for batch in loader])


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def names_in(loader, name="x"):
    """What the class numbers of one epoch stand for."""
    numbers = np.concatenate([batch[name] for batch in loader])
    assert numbers.dtype.kind == "i"
    return [loader.classes[name][number] if number >= 0 else None for number in numbers]


def deliver_names(files, field, **keys):
    with stoker.Loader(files, {"x": field}, shuffle=False, **keys) as loader:
        return names_in(loader)
