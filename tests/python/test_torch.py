"""loader.torch()."""

import contextlib
import ctypes
import types

import lightning
import pytest
import torch

import stoker
from stoker import torch_loader, torch_upload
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
    """Stands in for CUDA: a copy reads its source only when something waits for it."""

    def __init__(self):
        self.pending = []

    def upload(self, tensor):
        target = torch.empty_like(tensor)
        self.pending.append((target, tensor.data_ptr()))  # a raw address holds nothing
        return target

    def Event(self):
        event = types.SimpleNamespace(query=lambda: False)

        def record(stream):
            copies, self.pending = self.pending, []
            event.synchronize = lambda: [
                ctypes.memmove(to.data_ptr(), source, to.nbytes) for to, source in copies
            ]

        event.record = record
        return event


def test_a_buffer_is_held_until_its_upload_has_finished(path, monkeypatch):
    late = LateCopies()
    user = types.SimpleNamespace(wait_event=lambda event: None)
    cuda = types.SimpleNamespace(
        Event=late.Event, Stream=id, stream=contextlib.nullcontext, current_stream=lambda _: user
    )
    monkeypatch.setattr(torch_upload, "cuda", cuda)
    monkeypatch.setattr(torch_upload, "_page_lock", lambda ring, device: False)
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, *_, **__: late.upload(tensor))
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)
    loader = stoker.Loader(path, batch_size=1, prefetch=2)
    epoch = torch_loader._UploadedEpoch(loader, torch_upload.CudaUploader("cuda", None))
    batches = [next(epoch)]
    assert loader.state_dict()["next_batch"] == 1  # not the one that is on its way
    batches += epoch
    del epoch
    assert [batch["y"].item() for batch in batches] == [batch.indices.item() for batch in batches]
    assert len(batches) == 203
