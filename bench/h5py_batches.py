"""Shuffled batches through h5py, which is how every framework's loader reaches an HDF5 file."""

from __future__ import annotations

import os
from typing import Any

import h5py
import numpy as np

from bench.data import Array
from bench.trial import shuffled_rows
from bench.workloads import Workload


class H5pyBatches:
    """Each process opens the file once. A batch is read row by row, or by one sorted index."""

    def __init__(self, workload: Workload, is_sorted: bool) -> None:
        self.workload = workload
        self._is_sorted = is_sorted
        self._opened: dict[int, dict[str, Any]] = {}

    def __len__(self) -> int:
        return self.workload.samples // self.workload.batch_size

    def __getitem__(self, index: int) -> dict[str, Array]:
        rows = np.sort(shuffled_rows(self.workload)[index])
        return {name: self._read(name, dataset, rows) for name, dataset in self._open().items()}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_opened": {}}

    def _open(self) -> dict[str, Any]:
        if os.getpid() not in self._opened:
            access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
            access.set_sieve_buf_size(0)  # or each row would read 64 kB
            handle = h5py.h5f.open(bytes(self.workload.path), h5py.h5f.ACC_RDONLY, access)
            file = h5py.File(handle)
            datasets = {name: file[name] for name in self.workload.data.names}
            self._opened[os.getpid()] = {**datasets, "y": file["y"][...]}  # labels fit in RAM
        return self._opened[os.getpid()]

    def _read(self, name: str, dataset: Any, rows: Array) -> Array:
        if self._is_sorted or name == "y":
            return np.asarray(dataset[rows])
        if window := self.workload.window:
            return np.array([dataset[row : row + window] for row in rows.tolist()])
        return np.array([dataset[row] for row in rows.tolist()])
