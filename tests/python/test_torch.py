"""loader.torch()."""

import contextlib
import ctypes
import types

import lightning
import pytest
import torch

import stoker
from stoker import torch_upload
from tests.support.processes import run_python


def rows_of(batches):
    return torch.cat([batch["y"].cpu() for batch in batches]).tolist()


def test_tensors_share_the_ring_and_keep_the_batchs_facts(path):
    loader = stoker.Loader(path)
    tensors = loader.torch()
    batch = next(iter(tensors))
    assert (
        0
        <= batch["x"].data_ptr() - loader._stream.ring().ctypes.data
        < loader._stream.ring().nbytes
    )
    assert torch.equal(batch["y"], batch.indices)
    assert (len(tensors), batch.padding, tensors.state_dict()["next_batch"]) == (7, 0, 1)
    first, second = rows_of(tensors), rows_of(tensors)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(203))


def test_what_a_transform_returns_becomes_tensors(path):
    loader = stoker.Loader(path, shuffle=False, transform=lambda batch: (batch["y"][::-1], "label"))
    flipped, label = next(iter(loader.torch()))
    assert (flipped[0], label) == (torch.tensor(31), "label")


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_dataloader_workers_are_refused(path, start):
    script = """
        import sys, stoker, torch
        loader = stoker.Loader(sys.argv[1])
        for dataset in (loader.torch(), loader):
            try:
                keys = {"num_workers": 1, "multiprocessing_context": sys.argv[2]}
                list(torch.utils.data.DataLoader(dataset, None, **keys))
            except stoker.Error as error:
                print("has workers of its own" in str(error))
    """
    assert run_python(script, path, start).split() == ["True", "True"]


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(16, 1)
        self.trained, self.validated = [], []

    def training_step(self, batch):
        self.trained += batch.indices.tolist()
        return self.layer(batch["x"]).mean()

    def validation_step(self, batch):
        self.validated += batch["y"].tolist()
        self.log("score", self.layer(batch["x"]).mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-6)


def fit(path, directory, checkpoint=None, **limits):
    model, loader = Recorder(), stoker.Loader(path)
    trainer = lightning.Trainer(
        accelerator="cpu",
        logger=False,
        enable_progress_bar=False,
        default_root_dir=directory,
        **limits,
    )
    trainer.fit(model, loader.torch(), loader.derive().torch(), ckpt_path=checkpoint)
    return model, trainer


@pytest.mark.filterwarnings("ignore")
def test_lightning_trains_on_each_row_once_an_epoch_and_resumes(path, tmp_path):
    model, _ = fit(path, tmp_path, max_epochs=3)
    reference = stoker.Loader(path).torch()
    assert model.trained == [row for _ in range(3) for row in rows_of(reference)]
    assert model.validated[-203:] == list(range(203))

    before, trainer = fit(path, tmp_path, max_epochs=1)
    trainer.save_checkpoint(tmp_path / "saved.ckpt")
    after, _ = fit(path, tmp_path, tmp_path / "saved.ckpt", max_epochs=3)
    assert before.trained + after.trained == model.trained


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("limit", [{"max_steps": 21}, {"max_epochs": 3}])
@pytest.mark.parametrize("steps", [3, 7, 8])
def test_lightning_goes_on_from_where_max_steps_stopped_it(path, tmp_path, steps, limit):
    before, trainer = fit(path, tmp_path, max_steps=steps)
    trainer.save_checkpoint(tmp_path / "after_fit.ckpt")
    reference = stoker.Loader(path).torch()
    unbroken = [row for _ in range(3) for row in rows_of(reference)]
    for checkpoint in list(tmp_path.rglob("*.ckpt")):  # and its own, from the "epoch's" end
        after, _ = fit(path, tmp_path, checkpoint, enable_checkpointing=False, **limit)
        assert before.trained + after.trained == unbroken


@pytest.mark.filterwarnings("ignore")
def test_lightning_predicts_only_in_an_order_that_was_asked_for(path):
    model, loader = Recorder(), stoker.Loader(path)
    model.forward = lambda batch: batch["y"]
    trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    with pytest.raises(stoker.SpecError, match="shuffled order"):
        trainer.predict(model, loader.torch())
    assert torch.cat(trainer.predict(model, loader.derive().torch())).tolist() == list(range(203))
    ordered = loader.derive()
    ordered.load_state_dict(ordered.state_dict() | {"next_batch": 2})
    with pytest.raises(stoker.SpecError, match="middle of the rows"):
        trainer.predict(model, ordered.torch())


def test_cuda_uploads_the_same_batches_or_says_what_is_missing(path):
    loader = stoker.Loader(path)
    if not torch.cuda.is_available():
        with pytest.raises(stoker.SpecError, match="needs a GPU"):
            loader.torch(device="cuda")
        return
    on_gpu = loader.torch(device="cuda")
    batches = list(on_gpu)
    assert all(batch["x"].is_cuda for batch in batches)
    assert torch.from_numpy(loader._stream.ring()).is_pinned()
    assert rows_of(batches) == rows_of(stoker.Loader(path).torch())


class LateCopies:
    """Stands in for torch.cuda: a copy reads its source only when something waits for it."""

    Stream = id
    stream = device = contextlib.nullcontext

    def __init__(self):
        self.pending = []
        self.locked = set()
        self.locks_taken = self.unlocked_copies = 0

    def upload(self, tensor):
        target = torch.empty_like(tensor)
        self.pending.append((target, tensor.data_ptr()))  # a raw address holds nothing
        return target

    def copy(self, copies):
        while copies:
            target, source = copies.pop()
            self.unlocked_copies += not self.locked
            ctypes.memmove(target.data_ptr(), source, target.nbytes)

    def Event(self):
        event = types.SimpleNamespace(query=lambda: False)

        def record(stream):
            copies, self.pending = self.pending, []
            event.synchronize = lambda: self.copy(copies)

        event.record = record
        return event

    def current_stream(self, device):
        return types.SimpleNamespace(wait_event=lambda event: None)

    def cudart(self):
        return self

    def cudaHostRegister(self, address, size, flags):
        assert address not in self.locked
        self.locked.add(address)
        self.locks_taken += 1
        return 0

    def cudaHostUnregister(self, address):
        self.locked.remove(address)


@pytest.fixture
def late(monkeypatch):
    late = LateCopies()
    monkeypatch.setattr(torch_upload, "cuda", late)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, *_, **__: late.upload(tensor))
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)
    return late


def test_a_buffer_is_held_until_its_upload_has_finished(path, late):
    loader = stoker.Loader(path, batch_size=1, prefetch=2)
    epoch = iter(loader.torch(device="cuda"))
    batches = [next(epoch)]
    assert loader.state_dict()["next_batch"] == 1  # not the one that is on its way
    batches += epoch
    del epoch
    assert [batch["y"].item() for batch in batches] == [batch.indices.item() for batch in batches]
    assert len(batches) == 203


def test_the_ring_is_locked_once_and_until_the_last_copy_from_it(path, late):
    loader = stoker.Loader(path)
    assert not loader.stats()["page_locked"]
    for _ in range(4):
        epoch = iter(loader.torch(device="cuda"))  # the earlier one goes only after this is made
        assert len(list(epoch)) == 7
        assert loader.stats()["page_locked"]
    loader.close()
    assert late.locked
    del epoch
    assert (late.locked, late.locks_taken, late.unlocked_copies) == (set(), 1, 0)
