"""AnnData (.h5ad): X is a CSR group (data, indices, indptr); obs columns are categoricals.

Each file has its own list of categories, so one code means different types in different files,
and -1 is "no label". A sample is a dense row and the label's number among all files' categories.
"""

from pathlib import Path

import h5py
import numpy as np

GENES = 500
CATEGORIES = [["B", "NK", "T"], ["B", "Mono", "NK", "T"]]


def _tag(node, kind, version, **more):
    node.attrs.update({"encoding-type": kind, "encoding-version": version, **more})
    return node


def _strings(group, name, values):
    _tag(
        group.create_dataset(name, data=values, dtype=h5py.string_dtype()), "string-array", "0.2.0"
    )


def make(dir, cells=600, seed=0):
    rng = np.random.default_rng(seed)
    for p, categories in enumerate(CATEGORIES):
        dense = (rng.poisson(2, (cells, GENES)) * (rng.random((cells, GENES)) < 0.08)).astype("f4")
        dense[5] = 0
        rows, columns = dense.nonzero()
        with h5py.File(Path(dir) / f"plate{p}.h5ad", "w") as f:
            _tag(f, "anndata", "0.1.0")
            x = _tag(f.create_group("X"), "csr_matrix", "0.1.0", shape=dense.shape)
            x.create_dataset("data", data=dense[rows, columns], compression="gzip")
            x.create_dataset("indices", data=columns.astype("i4"), compression="gzip")
            x["indptr"] = np.searchsorted(rows, np.arange(cells + 1)).astype("i4")
            obs = _tag(f.create_group("obs"), "dataframe", "0.2.0", _index="_index")
            obs.attrs["column-order"] = ["cell_type", "n_counts"]
            _strings(obs, "_index", [f"p{p}c{i}" for i in range(cells)])
            _tag(obs.create_dataset("n_counts", data=dense.sum(1)), "array", "0.2.0")
            kind = _tag(obs.create_group("cell_type"), "categorical", "0.2.0", ordered=False)
            _strings(kind, "categories", categories)
            codes = rng.integers(0, len(categories), cells).astype("i1")
            codes[rng.random(cells) < 0.01] = -1
            _tag(kind.create_dataset("codes", data=codes), "array", "0.2.0")
            var = _tag(f.create_group("var"), "dataframe", "0.2.0", _index="_index")
            var.attrs["column-order"] = np.array([], "f8")
            _strings(var, "_index", [f"g{i}" for i in range(GENES)])
            _tag(f.create_group("obsm"), "dict", "0.1.0")
            _tag(
                f.create_dataset("obsm/X_pca", data=rng.normal(size=(cells, 10)).astype("f4")),
                "array",
                "0.2.0",
            )


def reference(dir, plates=(0, 1)):
    classes, samples = sorted({c for p in plates for c in CATEGORIES[p]}), []
    for p in plates:
        with h5py.File(Path(dir) / f"plate{p}.h5ad") as f:
            data, indices, indptr = (f["X"][k][()] for k in ("data", "indices", "indptr"))
            names = f["obs/cell_type/categories"].asstr()[()]
            for i, code in enumerate(f["obs/cell_type/codes"][()]):
                row, part = np.zeros(GENES, "f4"), slice(indptr[i], indptr[i + 1])
                row[indices[part]] = data[part]
                samples.append(
                    {"X": row, "cell_type": classes.index(names[code]) if code >= 0 else -1}
                )
    return samples
