"""Copies an .h5ad for annbatch, or times an epoch of that copy.

It runs in annbatch's own environment, which lacks Stoker, so it imports nothing of the benchmarks'.
"""

import argparse
import itertools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import annbatch
import anndata
import numpy as np
import zarr


def copy(options: argparse.Namespace) -> None:
    """With annbatch's defaults: shuffled, sharded, and compressed by Blosc's LZ4."""
    annbatch.DatasetCollection(options.store).add_adatas(
        [options.source], load_adata=anndata.read_h5ad, rng=np.random.default_rng(0)
    )


def measure(options: argparse.Namespace) -> None:
    """From the end of an epoch's first batch to the same in a later one."""
    loader = annbatch.Loader(
        batch_size=options.batch_size,
        chunk_size=options.chunk_size,
        preload_nchunks=options.preload_nchunks,
        shuffle=True,
        preload_to_gpu=False,
    ).use_collection(annbatch.DatasetCollection(options.store, mode="r"), load_adata=_load)
    batches = _dense_batches(loader)
    last = next(batches)
    labels: list[Any] = []
    cpu_before, start = time.process_time(), time.perf_counter()
    while not labels or time.perf_counter() < start + options.seconds:
        for last in itertools.islice(batches, len(loader)):
            labels.append(last["y"])
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_before
    np.savez(options.result, **last, labels=labels, seconds=seconds, cpu_seconds=cpu_seconds)


def _load(group: Any) -> Any:
    labels = anndata.io.read_elem(group["obs"])[["y"]]
    return anndata.AnnData(X=anndata.io.sparse_dataset(group["X"]), obs=labels)


def _dense_batches(loader: Any) -> Iterator[dict[str, Any]]:
    while True:
        for batch in loader:
            yield {"X": batch["X"].toarray(), "y": batch["obs"]["y"].to_numpy()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    commands = parser.add_subparsers(required=True)
    copying, measuring = commands.add_parser("copy"), commands.add_parser("measure")
    copying.set_defaults(run=copy)
    copying.add_argument("source", type=Path)
    measuring.set_defaults(run=measure)
    measuring.add_argument("result", type=Path)
    measuring.add_argument("seconds", type=float)
    for name in ("batch_size", "chunk_size", "preload_nchunks"):
        measuring.add_argument(name, type=int)
    options = parser.parse_args()
    zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"})
    options.run(options)


if __name__ == "__main__":
    main()
