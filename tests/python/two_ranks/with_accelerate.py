"""One rank of accelerate's: the recipe of docs/clusters.md, wrong ones, and ranks that disagree.

It writes what it saw to RANK.json.
"""

import json
import os
import sys
from pathlib import Path

import torch
from accelerate import Accelerator, DataLoaderConfiguration

import stoker

EPOCHS = 2
RANK = int(os.environ["RANK"])
AUTO = {"rank": "auto", "world_size": "auto"}


def open_loader(**keys):
    return stoker.Loader(**{"files": sys.argv[1], "batch_size": 25, **AUTO, **keys})


def train(resume_from=None, split_batches=True):
    accelerator = Accelerator(
        cpu=True,
        gradient_accumulation_steps=2,
        dataloader_config=DataLoaderConfiguration(split_batches=split_batches),
    )
    batches = open_loader().torch(accelerator.device)
    torch.manual_seed(0)
    net = torch.nn.Linear(16, 1)
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    updates = EPOCHS * -(-len(batches) // 2)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, updates)
    net, optimizer, batches, schedule = accelerator.prepare(net, optimizer, batches, schedule)
    accelerator.register_for_checkpointing(batches)
    if resume_from:
        accelerator.load_state(resume_from)

    trained, rates = [], []
    for _ in range(batches.state_dict()["next_batch"] // len(batches), EPOCHS):
        for batch in batches:
            with accelerator.accumulate(net):
                accelerator.backward(net(batch["x"]).square().mean())
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
            trained.append(batch["y"][: len(batch["y"]) - batch.padding].tolist())
            if accelerator.sync_gradients and not resume_from:
                rates += schedule.get_last_lr()
                accelerator.save_state(f"saved/step={batch.number + 1}")
    accelerator.wait_for_everyone()
    weights = accelerator.unwrap_model(net).weight.tolist()
    return {"trained": trained, "weights": weights, "rates": rates}


def gather(loader):
    accelerator = Accelerator(cpu=True)
    tensors, nested, objects = [], [], []
    for batch in loader.torch():
        tensors += accelerator.gather_for_metrics(batch["y"]).tolist()
        next(iter(loader))
        nested += accelerator.gather_for_metrics([batch["x"], {"y": batch["y"]}])[1]["y"].tolist()
        objects += accelerator.gather_for_metrics(batch["y"].tolist(), use_gather_object=True)
    return [tensors, nested, objects]


def read_prepared(loader, batch_size=None, **configuration):
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**configuration))
    list(accelerator.prepare(torch.utils.data.DataLoader(loader.torch(), batch_size)))


def refusal_of(attempt):
    try:
        attempt()
    except (stoker.SpecError, AttributeError) as error:
        return str(error)
    return None


def read_alone_then_together():
    loader = open_loader()
    if RANK == 0:
        list(loader.derive(world_size=1))
        open_loader(seed=7)
    list(open_loader(pad=False, batch_size=101))


def main():
    early = open_loader(seed=RANK)
    torch.distributed.init_process_group(
        "gloo", Path("store").resolve().as_uri(), rank=RANK, world_size=2
    )
    attempts = {
        "early seed": lambda: list(early),
        "seed": lambda: list(open_loader(seed=RANK)),
        "split": lambda: list(open_loader(split=[0, 0.5], split_seed=RANK)),
        "data": lambda: list(open_loader(fields={"z": "xy"[RANK]})),
        "batch": lambda: list(open_loader(batch_size=10 + RANK)),
        "rank": lambda: list(open_loader(rank=0, world_size=2)),
        "own data": lambda: list(open_loader(seed=RANK, rank=0, world_size=1)),
        "extra loaders": read_alone_then_together,
        "scheduler": lambda: train(split_batches=False),
        "dispatched": lambda: read_prepared(open_loader()),
        "sharded": lambda: read_prepared(open_loader(), 1, dispatch_batches=False),
        "skipped": lambda: Accelerator(cpu=True).skip_first_batches(open_loader().torch(), 2),
    }
    report = {"refusals": {name: refusal_of(attempt) for name, attempt in attempts.items()}}
    report["unbroken"] = train()
    report["resumed"] = {saved.name: train(saved) for saved in sorted(Path("saved").iterdir())}
    report["gathered"] = [
        rows
        for keys in ({}, {"shuffle": False}, {"shuffle": "pooled"}, {"batch_size": 101})
        for rows in gather(open_loader(**keys))
    ]
    Path(f"{RANK}.json").write_text(json.dumps(report))
    torch.distributed.barrier()


if __name__ == "__main__":
    main()
