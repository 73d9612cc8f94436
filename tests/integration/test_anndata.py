"""Files that anndata wrote, and 10x's matrices."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import stoker
from tests.support.files import assert_same, check_epoch, deliver, deliver_names, names_in
from tests.support.processes import run_stoker

GENES = ["CD3", "CD19", "NKG7", "LYZ", "MS4A1"]


def counts(rows, columns=5, seed=0):
    random = np.random.default_rng(seed)
    return (random.integers(1, 9, (rows, columns)) * (random.random((rows, columns)) < 0.3)).astype(
        "f4"
    )


def write_cells(path, x=None, obs=None, genes=GENES, compression=None, **parts):
    obs = pd.DataFrame(obs or {}, index=None if obs else range(x.shape[0]))
    obs.index = [f"{path.stem}-{number}" for number in range(len(obs))]
    x = counts(len(obs)) if x is None else x
    cells = anndata.AnnData(x, obs, pd.DataFrame(index=genes), **parts)
    cells.write_h5ad(path, compression=compression)
    return path


def test_a_class_has_one_number_in_all_files(tmp_path):
    kinds = [["T", "B", None, "T"], ["NK", "T", "NK"]]
    paths = [
        write_cells(tmp_path / f"{number}.h5ad", obs={"kind": pd.Categorical(kind)})
        for number, kind in enumerate(kinds)
    ]
    with stoker.Loader(paths, {"x": "obs/kind"}, shuffle=False) as loader:
        assert loader.classes == {"x": ["B", "NK", "T"]}
        assert_same(next(iter(loader))["x"], np.array([2, 0, -1, 2, 1, 2, 1]))
    for field in ["obs/kind/codes", {"dataset": "obs", "member": "kind"}]:
        assert deliver_names(paths, field) == kinds[0] + kinds[1]
    listed = {"dataset": "obs/kind", "classes": ["T", "NK", "B", "unseen"]}
    assert deliver(paths, listed).tolist() == [0, 2, -1, 0, 1, 0, 1]
    assert deliver(paths, listed | {"missing": "drop", "one_hot": 4}).shape == (6, 4)
    with pytest.raises(stoker.DataError, match=r'class "NK".*"classes"'):
        deliver(paths, {"dataset": "obs/kind", "classes": ["T", "B"]})


def test_a_derived_stream_has_its_parents_classes_and_refuses_a_new_one(tmp_path):
    def plate(name, kinds, categories=None):
        return write_cells(tmp_path / name, obs={"kind": pd.Categorical(kinds, categories)})

    train = stoker.Loader(plate("a.h5ad", ["B", "NK", "T"]), {"x": "obs/kind"})
    valid = train.derive(plate("b.h5ad", ["T", "NK"], ["T", "only listed", "NK"]))
    assert valid.classes == train.classes
    assert names_in(valid) == ["T", "NK"]
    with pytest.raises(stoker.DataError, match='class "DC"'):
        train.derive(plate("c.h5ad", ["T", "DC"]))


def test_groups_and_balance_go_by_names_and_not_by_codes(tmp_path):
    donors = [["a"] * 3 + ["b"] * 12, ["b"] * 12 + ["c"] * 3]
    paths = [
        write_cells(tmp_path / f"{number}.h5ad", obs={"donor": pd.Categorical(donor)})
        for number, donor in enumerate(donors)
    ]
    for group in ["obs/donor", "obs/donor/codes"]:
        keys = {"group": group, "split_by": "groups", "split": [0.34, 0.67]}
        assert deliver_names(paths, "obs/donor", **keys) == ["b"] * 24
    drawn = names_in(stoker.Loader(paths, {"x": "obs/donor"}, sample_by={"balance": "obs/donor"}))
    assert all(8 <= drawn.count(name) <= 12 for name in "abc")


def test_numbers_as_categories_are_in_the_order_of_numbers(tmp_path):
    path = write_cells(tmp_path / "a.h5ad", obs={"dose": pd.Categorical([10, 2, 1])})
    assert stoker.Loader(path, ["obs/dose"]).classes == {"obs/dose": ["1", "2", "10"]}
    assert deliver(path, {"dataset": "obs/dose", "classes": [10, 1, 2]}).tolist() == [0, 2, 1]


def test_nullable_columns_have_gaps(tmp_path):
    obs = {
        "count": pd.array([2**40, None, 3], "Int64"),
        "alive": pd.array([True, False, None], "boolean"),
        "plain": [0.5, 1.5, 2.5],
        "note": pd.array(["b", None, "a"], "string"),
    }
    with anndata.settings.override(allow_write_nullable_strings=True):
        path = write_cells(tmp_path / "a.h5ad", obs=obs)
    assert_same(deliver(path, "obs/count"), np.array([2**40, np.nan, 3]))
    assert_same(deliver(path, "obs/alive"), np.array([1, 0, np.nan], "f4"))
    assert deliver_names(path, "obs/note") == ["b", None, "a"]
    both = deliver(path, {"dataset": "obs", "columns": ["plain", "count"]})
    assert_same(both, np.array([[0.5, 2**40], [1.5, np.nan], [2.5, 3]]))


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_genes_are_aligned_and_chosen_by_name(tmp_path, form, compression):
    x = counts(700)
    order = [3, 0, 1, 4, 2]
    options = {"compression": compression}
    write_cells(tmp_path / "a.h5ad", form(x[:300]), layers={"twice": form(2 * x[:300])}, **options)
    later = x[300:, order]
    genes = [GENES[place] for place in order]
    write_cells(
        tmp_path / "b.h5ad", form(later), genes=genes, layers={"twice": form(2 * later)}, **options
    )
    fields = {"x": "X", "some": {"dataset": "layers/twice", "columns": ["LYZ", "CD3", "LYZ"]}}
    for shuffle in ["global", "pooled"]:
        loader = stoker.Loader(tmp_path / "*.h5ad", fields, shuffle=shuffle)
        check_epoch(loader, {"x": x, "some": 2 * x[:, [3, 0, 3]]})
    valid = stoker.Loader(tmp_path / "a.h5ad", ["X"]).derive(tmp_path / "b.h5ad")
    check_epoch(valid, {"X": x[300:]})


def test_files_with_other_genes_need_the_common_ones_named(tmp_path):
    x = counts(6)
    paths = [write_cells(tmp_path / "a.h5ad", x)]
    paths.append(write_cells(tmp_path / "b.h5ad", x[:, :3], genes=["CD19", "CD3", "XIST"]))
    with pytest.raises(stoker.DataError, match=r'b.h5ad: "X" has no column "NKG7".*"columns"'):
        deliver(paths, "X")
    common = deliver(paths, {"dataset": "X", "columns": ["CD3", "CD19"]})
    assert_same(common, np.concatenate([x[:, :2], x[:, [1, 0]]]))
    with pytest.raises(stoker.DataError, match='Did you mean "CD19"'):
        deliver(paths, {"dataset": "X", "columns": ["CD91"]})


def test_labels_from_another_file_must_be_of_the_same_cells(tmp_path):
    path = write_cells(tmp_path / "a.h5ad", obs={"age": [1, 2, 3]})
    anndata.read_h5ad(path)[::-1].copy().write_h5ad(tmp_path / "b.h5ad")
    with pytest.raises(stoker.DataError, match="other labels"):
        stoker.Loader(path, {"X": "X", "y": {"dataset": "obs/age", "files": tmp_path / "b.h5ad"}})


def test_a_sparse_matrix_that_contradicts_itself_is_refused(tmp_path):
    path = write_cells(tmp_path / "a.h5ad", sparse.csr_matrix(counts(20)))
    with h5py.File(path, "r+") as file:
        file["X/indices"][7] = len(GENES)
    with pytest.raises(stoker.DataError, match="contradicts itself"):
        deliver(path, "X")


def test_a_10x_matrix_has_a_row_for_each_cell(tmp_path):
    x = counts(30).astype("i4")
    stored = sparse.csc_matrix(x.T)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        matrix = file.create_group("matrix")
        for name in ["data", "indices", "indptr", "shape"]:
            matrix[name] = getattr(stored, name)
        matrix["barcodes"] = np.array([f"AC-{number}" for number in range(30)], "S")
        matrix["features/id"] = np.array([f"ENSG{number}" for number in range(5)], "S")
        matrix["features/name"] = np.array(GENES, "S")
    assert_same(deliver(tmp_path / "a.h5", "matrix"), x)
    chosen = deliver(tmp_path / "a.h5", {"dataset": "matrix", "columns": ["LYZ", "ENSG1"]})
    assert_same(chosen, x[:, [3, 1]])


def test_a_cell_without_a_class_is_a_gap_where_a_number_is_needed(tmp_path):
    path = write_cells(tmp_path / "a.h5ad", obs={"kind": pd.Categorical(["B", None, "T"])})
    for keys in [{"normalize": "standard"}, {"one_hot": 2}, {"missing": "error"}]:
        with pytest.raises(stoker.DataError, match=r'gap in row 1. Set "missing"'):
            deliver(path, {"dataset": "obs/kind"} | keys)


def test_a_derived_field_means_what_its_parent_does(tmp_path):
    numbers = write_cells(tmp_path / "a.h5ad", obs={"kind": [1, 2, 3]})
    names = write_cells(tmp_path / "b.h5ad", obs={"kind": pd.Categorical([1, 2, 3])})
    with pytest.raises(stoker.DataError, match="holds names, but numbers"):
        stoker.Loader(numbers, ["obs/kind"]).derive(names)
    fewer = write_cells(tmp_path / "c.h5ad", obs={"kind": pd.Categorical([3])})
    renamed = stoker.Loader(names, {"y": "obs/kind"}).derive(fewer, {"label": "obs/kind"})
    assert next(iter(renamed))["label"].tolist() == [2]

    train = stoker.Loader(names, {"X": {"columns": ["CD3", "LYZ"], "normalize": "standard"}})
    with pytest.raises(stoker.SpecError, match=r'its parent.s are "CD3", "LYZ"'):
        train.derive(fields={"X": {"columns": ["LYZ", "CD3"], "normalize": "standard"}})


def test_repack_does_not_shuffle_genes_that_are_as_many_as_the_cells(tmp_path):
    path = write_cells(tmp_path / "a.h5ad", counts(len(GENES)))
    assert "--fields" in run_stoker("repack", path, "-o", tmp_path / "b.h5ad", "--shuffle").stderr
