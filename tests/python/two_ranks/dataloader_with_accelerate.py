"""One rank of accelerate's, with and without `supervise`. It writes what it saw to RANK.json."""

import json
import os
from pathlib import Path

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils import data
from torch.utils.data.datapipes.iter import IterableWrapper

import stoker

RANK = int(os.environ["RANK"])


class Rows(data.Dataset):
    def __len__(self):
        return 23

    def __getitem__(self, index):
        return index, os.getpid()


class Stream(data.IterableDataset):
    def __iter__(self):
        return ((index, os.getpid()) for index in range(23))


def prepared(dataset, seed=0, **configuration):
    torch.manual_seed(seed)
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**configuration))
    loader = data.DataLoader(dataset, 4, shuffle=isinstance(dataset, Rows))
    return accelerator, accelerator.prepare(loader)


def epochs(accelerator, loader):
    seen, pids = [], set()
    for _ in range(2):
        for rows, makers in loader:
            seen.append([rows.tolist(), accelerator.gather_for_metrics(rows).tolist()])
            pids.update(makers.tolist())
    return {"seen": seen, "is_made_here": os.getpid() in pids}


def compare(dataset, **configuration):
    plain = epochs(*prepared(dataset, **configuration))
    accelerator, loader = prepared(dataset, **configuration)
    return {"plain": plain, "supervised": epochs(accelerator, stoker.supervise(loader, 1))}


def resume(**configuration):
    loader = stoker.supervise(prepared(Rows(), **configuration)[1], 1)
    steps = [(rows.tolist(), loader.state_dict()) for _ in range(3) for rows, _ in loader]
    rests = []
    for step, (_, state) in enumerate(steps[:6], 1):
        loader = stoker.supervise(prepared(Rows(), **configuration)[1], 1)
        loader.load_state_dict(state)
        loader.set_epoch(step // len(loader))
        rests.append([rows.tolist() for rows, _ in loader])
    return {"unbroken": [rows for rows, _ in steps], "rests": rests}


def negated(row):
    return -row


def piped(kind, workers):
    torch.manual_seed(0)
    pipe = IterableWrapper(range(23)).shuffle().sharding_filter().map(negated)
    return list(kind(pipe, None, shuffle=True, num_workers=workers))


def main():
    torch.distributed.init_process_group(
        "gloo", Path("store").resolve().as_uri(), rank=RANK, world_size=2
    )
    host = stoker.DataLoader(Rows(), num_workers=1)
    next(iter(host))
    report = {
        "compared": {
            "sharded": compare(Rows()),
            "split": compare(Rows(), split_batches=True),
            "seedable": compare(Rows(), use_seedable_sampler=True),
            "dispatched": compare(Stream()),
            "iterable": compare(Stream(), dispatch_batches=False),
        },
        "resumed": [resume(), resume(use_seedable_sampler=True)],
        "piped": [
            [piped(kind, n) for n in (0, 2)] for kind in (data.DataLoader, stoker.DataLoader)
        ],
    }
    Path(f"{RANK}.json").write_text(json.dumps(report))
    torch.distributed.barrier()


if __name__ == "__main__":
    main()
