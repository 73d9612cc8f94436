"""Files that other projects wrote."""

import csv
import re
from concurrent.futures import ThreadPoolExecutor

import h5py
import hdf5plugin  # noqa: F401
import numpy as np
import pytest

import stoker
from tests.support.files import check_epoch
from tests.support.public_data import DATA, needs_data

pytestmark = [needs_data, pytest.mark.filterwarnings("ignore:.*in chunks of")]

LISTED = csv.DictReader((DATA / "FILES.tsv").open(), delimiter="\t") if DATA else []
FILES = [row["file"] for row in LISTED if not row["file"].endswith(".csv")]


def numeric_parts(dtype, path=()):
    """The paths of members that hold numbers; the empty path if the type itself does."""
    if dtype.names:
        return [part for name in dtype.names for part in numeric_parts(dtype[name], (*path, name))]
    return [path] if dtype.base.kind in "biufc" else []


def is_text(dataset):
    return h5py.check_string_dtype(dataset.dtype) is not None and bool(
        dataset.size and dataset.shape
    )


def datasets_of(file):
    names = []
    file.visit_links(names.append)
    return [name for name in names if isinstance(file.get(name), h5py.Dataset)]


def fields_of(name, dataset):
    """Each field's keys, with what h5py reads for it."""
    for part in numeric_parts(dataset.dtype):
        # NumPy can't describe every record that h5py can read a member of.
        array = dataset.fields(part[0])[...] if part else dataset[...]
        for member in part[1:]:
            array = array[member]
        keys = {"dataset": name, "decode": "raw", "member": "/".join(part) or None}
        yield keys, array.astype("f8") if array.dtype == np.longdouble else array


@pytest.mark.parametrize("name", FILES)
def test_every_dataset_arrives_as_h5py_reads_it(name, monkeypatch):
    path = DATA / name
    monkeypatch.chdir(path.parent)  # where h5py looks for external storage
    try:
        file = h5py.File(path)
    except OSError:
        with pytest.raises(stoker.DataError, match=rf'{path.name}: .* to read "x" .*h5clear'):
            stoker.Loader(path, ["x"])
        return

    by_length, texts = {}, []
    with file:
        for dataset_name in datasets_of(file):
            dataset = file[dataset_name]
            try:
                if is_text(dataset):
                    texts.append((dataset_name, dataset[...]))
                    continue
                fields = list(fields_of(dataset_name, dataset)) if dataset.shape else []
            except (OSError, TypeError, ValueError):
                check_arrives_or_names_the_cause(path, dataset_name)
                continue
            if fields and len(dataset) > 0:
                by_length.setdefault(len(dataset), []).extend(fields)
            else:
                with pytest.raises(
                    stoker.DataError, match=re.escape(f'"{dataset_name}" ') + "(has no|holds)"
                ):
                    stoker.Loader(path, {"x": {"dataset": dataset_name, "decode": "raw"}})
    with ThreadPoolExecutor(3) as threads:  # one file has a thousand lengths
        list(threads.map(lambda fields: check_fields(path, fields), by_length.values()))
        list(threads.map(lambda text: check_text(path, *text), texts))


def check_fields(path, fields):
    keys = {str(index): keys for index, (keys, _) in enumerate(fields)}
    for shuffle in (True, False):
        with stoker.Loader(
            path, keys, batch_size=200, shuffle=shuffle, memory="4GiB", workers=1
        ) as loader:
            check_epoch(loader, {str(index): array for index, (_, array) in enumerate(fields)})


def check_text(path, name, expected):
    with stoker.Loader(path, {"x": {"dataset": name, "decode": "raw"}}, shuffle=False) as loader:
        names = np.array([*loader.classes["x"], ""], object)
        delivered = names[np.concatenate([batch["x"] for batch in loader])]
    assert delivered.shape == expected.shape
    assert list(delivered.flat) == [
        text.decode(errors="backslashreplace") for text in expected.flat
    ]


def check_arrives_or_names_the_cause(path, name):
    try:
        list(stoker.Loader(path, [name]))
    except stoker.DataError as error:
        assert re.search(
            f'{path.name}: "{re.escape(name)}" (needs|holds|keeps|can.t be read)', str(error)
        )


def test_a_packed_satellite_image_decodes():
    path = DATA / "netcdf4-python/20171025_2056.Cloud_Top_Height.nc"
    with pytest.raises(stoker.DataError, match=r'"HT" is packed.*"decode"'):
        stoker.Loader(path, ["HT"])
    heights = np.concatenate(
        [batch["HT"] for batch in stoker.Loader(path, {"HT": {"decode": "cf"}})]
    )
    assert heights.dtype == np.float32
    assert np.nanmean(heights, dtype="f8") == pytest.approx(7429.05, abs=0.01)


def test_anndata_gives_cells_and_their_classes():
    path = DATA / "scanpy/10x_pbmc68k_reduced.h5ad"
    fields = {"X": "X", "label": {"dataset": "obs", "member": "bulk_labels", "one_hot": 10}}
    with h5py.File(path) as file:
        expected = {
            "X": file["X"][...],
            "label": np.eye(10, dtype="f4")[file["obs"]["bulk_labels"]],
        }
    check_epoch(stoker.Loader(path, fields), expected)


def test_one_group_a_sample_in_a_real_file():
    path = DATA / "deeprank2/variants.hdf5"
    with h5py.File(path) as file:
        expected = np.array([file[name]["target_values/binary"][()] for name in sorted(file)])
    check_epoch(stoker.Loader(path, {"y": "*/target_values/binary"}), {"y": expected})
