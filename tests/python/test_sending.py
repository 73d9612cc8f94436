"""What a forked worker would have, Stoker's has too; or an error names what it can't."""

import collections
import concurrent.futures
import functools
import gc
import itertools
import mmap
import multiprocessing
import os
import random
import socket
import threading
import weakref
from multiprocessing import shared_memory

import h5py
import numpy as np
import psutil
import pytest
import torch

import stoker
from tests.support.processes import status_field


class Asker:
    """Runs functions in one lasting worker, each in a loop of its own."""

    def __init__(self, workers=1):
        self.loader = stoker.DataLoader(range(workers), num_workers=workers, worker_init_fn=id)

    def all(self, function):
        self.loader.collate_fn = lambda _: function()
        return list(self.loader)

    def __call__(self, function):
        return self.all(function)[0]


@pytest.fixture(scope="module")
def in_worker():
    return Asker()


def arena_bytes():
    """Of this process's largest segment but the rings, whose buffers lie 64 GiB apart."""
    sizes = [0]
    for number in os.listdir("/proc/self/fd"):
        path = f"/proc/self/fd/{number}"
        if os.path.exists(path) and os.readlink(path).startswith("/memfd:stoker"):
            status = os.stat(path)
            sizes.append(status.st_blocks * 512 * (status.st_size % (1 << 36) > 0))
    return max(sizes)


@pytest.fixture
def arena_growth(in_worker):
    """Beyond the code of the tests' own modules, which every snapshot has."""
    gc.collect()
    in_worker(int)
    before = arena_bytes()
    return lambda: arena_bytes() - before


def views_of(base):
    grid = base.reshape(-1, 64, 8)
    return [
        *(base, base[::-1], base[5::97], grid.transpose(2, 0, 1), grid[:, ::-3, 1], grid[:0]),
        np.lib.stride_tricks.sliding_window_view(base, 500),
        np.broadcast_to(base[:700], (3, 700)),
        np.asfortranarray(grid),
        base.astype(">i4"),
        base.astype("M8[s]"),
        base.astype("U7"),
        base[:600].astype(object),
        base.view([("a", "i4"), ("b", "i4")]),
        base[3:4].reshape(()),
        np.ma.masked_less(base, 9),
    ]


@pytest.mark.parametrize("size", [1024, 1 << 15])
def test_arrays_go_both_ways_whatever_their_strides_and_types(in_worker, size):
    views = views_of(np.arange(size))
    for sent, back in zip(views, in_worker(lambda: views), strict=True):
        assert (type(back), back.dtype, back.shape) == (type(sent), sent.dtype, sent.shape)
        assert np.array_equal(back, sent)
        assert back.flags.writeable or back.size == 0


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_sparse_tensors_go_both_ways_and_are_freed(in_worker, layout):
    sparse = torch.eye(5).flip(0)[1:].to_sparse(layout=layout)
    back = in_worker(lambda: sparse)
    assert back.layout == layout
    assert torch.equal(back.to_dense(), sparse.to_dense())
    watched = weakref.ref(back)
    del back
    assert watched() is None


def test_each_loop_sees_every_change_in_place_and_old_copies_are_freed(in_worker, arena_growth):
    base, draw = np.zeros((4 << 20) + 5, np.uint8), np.random.default_rng(0)
    views = [base, base[1000 : 3 << 20], base[(2 << 20) + 3 :], base[:70_000], base[7:9000]]

    def sums():
        return [int(view.sum()) for view in views]

    pids = in_worker(os.getpid)
    for place in [0, len(base) - 1, 1000, 4096, *draw.integers(len(base), size=8)]:
        base[place] += 1
        assert in_worker(sums) == in_worker(sums) == sums()
    with open("/dev/urandom", "rb", buffering=0) as source:  # the kernel writes too
        source.readinto(base[1 << 20 : (1 << 20) + 9000])
    assert in_worker(sums) == sums()
    assert in_worker(os.getpid) == pids
    assert arena_growth() < 1.5 * base.nbytes


@pytest.mark.parametrize("size", [1 << 18, 1 << 25])
def test_a_workers_writes_are_its_own_and_last_for_one_loop(in_worker, size):
    array = np.zeros(size)

    def add(amount):
        if amount:
            array[-9] += amount
        return array[-9]

    assert [in_worker(functools.partial(add, amount)) for amount in (0, 0, 1, 1, 0)] == [
        0,
        0,
        1,
        1,
        0,
    ]
    assert array[-9] == 0


def test_four_workers_hold_large_arrays_once(arena_growth):
    large, small = torch.ones(16 << 20), [np.ones(2000) for _ in range(2000)]
    ask = Asker(workers=4)
    ask.all(int)

    def anonymous_bytes():
        return 1024 * int(status_field(os.getpid(), "RssAnon"))

    before = sum(ask.all(anonymous_bytes))
    seen = ask.all(lambda: (large.max().item() + sum(map(np.max, small)), anonymous_bytes()))
    assert [total for total, _ in seen] == [2001] * 4
    size = large.nbytes + 2000 * small[0].nbytes
    assert size <= arena_growth() < 1.1 * size
    assert sum(taken for _, taken in seen) - before < 0.5 * size
    ask.loader.close()


def test_overlapping_views_are_held_once_and_stay_views(in_worker, arena_growth):
    series = np.arange(100_000.0)
    windows = [series[start : start + 200] for start in range(0, 99_000, 20)]
    raw = series.view(np.uint8)[3:]

    def look():
        series[20] = -1
        return windows[1][0], windows[-1][-1], raw[-1], series.flags.aligned

    assert in_worker(look) == (-1, 99_179, raw[-1], True)
    assert arena_growth() < 2 * series.nbytes


def test_threads_that_begin_together_see_the_same_change(in_worker):
    array = np.zeros(4 << 20)
    askers = [in_worker, Asker()]
    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        for value in range(4):
            array[-9000] = value
            assert list(threads.map(lambda ask: ask(lambda: array[-9000]), askers)) == [value] * 2


@pytest.mark.parametrize("mode", ["r", "r+", "c"])
def test_a_mapped_file_is_mapped_again_and_not_copied(in_worker, arena_growth, tmp_path, mode):
    mapped = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.int64, (1 << 21, 64))
    mapped[-1] = np.arange(64)
    mapped = np.load(tmp_path / "a.npy", mmap_mode=mode)
    column = mapped[:, 5]
    assert in_worker(lambda: (type(mapped), mapped[-1, 9], column[-1])) == (np.memmap, 9, 5)
    assert arena_growth() < 1 << 20


def test_private_changes_to_a_mapped_file_arrive_even_if_it_is_deleted(in_worker, tmp_path):
    np.save(tmp_path / "a.npy", np.zeros(1 << 16))
    changed, plain = (np.load(tmp_path / "a.npy", mmap_mode=mode) for mode in "cr")
    changed[5] = 7
    assert in_worker(lambda: (changed[5], plain[5])) == (7, 0)
    (tmp_path / "a.npy").unlink()
    np.save(tmp_path / "a.npy", np.ones(1 << 16))
    assert in_worker(lambda: (changed[5], plain[5])) == (7, 0)


def test_shared_memory_stays_shared(in_worker):
    tensor, count = torch.zeros(3).share_memory_(), multiprocessing.Value("i", 5)
    raw, named = multiprocessing.RawArray("d", 4), shared_memory.SharedMemory(None, True, 8)

    def write():
        for _ in range(500):
            with count.get_lock():
                count.value += 1
        tensor[1], raw[2], named.buf[3] = 1, 2, 3

    ask = Asker(workers=2)
    ask.all(write)
    ask.loader.close()
    assert (count.value, tensor[1], raw[2], named.buf[3]) == (1005, 1, 2, 3)
    named.unlink()
    with multiprocessing.get_context("spawn").Manager() as manager:
        notes = manager.dict(a=1)
        in_worker(lambda: notes.update(b=notes["a"] + 1))
        assert notes["b"] == 2


@pytest.mark.parametrize("kind", ["Lock", "RLock", "Value"])
def test_a_multiprocessing_lock_excludes_both_sides(in_worker, kind):
    lock = multiprocessing.Value("i") if kind == "Value" else getattr(multiprocessing, kind)()

    def is_free():
        return lock.acquire(False) and lock.release() is None

    for _ in ("before it was sent", "after"):
        with lock:
            assert is_free() == (kind != "Lock")
            assert not in_worker(is_free)
        assert in_worker(is_free)
    holder = Asker()
    assert holder(lambda: lock.acquire())
    assert not lock.acquire(timeout=0.01)
    holder.loader.close()
    assert lock.acquire(timeout=30)
    lock.release()


@pytest.mark.parametrize("mode", ["r", "a"])
def test_open_h5py_objects_are_opened_again(in_worker, tmp_path, monkeypatch, mode):
    with h5py.File(tmp_path / "other.h5", "w") as other:
        other["far"] = [7]
    with h5py.File(tmp_path / "a.h5", "w") as closed:
        closed["g/x"], closed["link"] = np.arange(9), h5py.ExternalLink("other.h5", "/far")
        closed["g"].attrs["unit"] = "K"
    monkeypatch.chdir(tmp_path)
    with h5py.File("a.h5", mode, rdcc_nbytes=12345) as file:
        monkeypatch.chdir("/")
        group, x, linked, attributes = file["g"], file["g/x"], file["link"], file["g"].attrs

        def read():
            cache = file.id.get_access_plist().get_cache()[2]
            return file["g/x"][1], group["x"][2], x[3], linked[0], attributes["unit"], cache

        assert in_worker(read) == (1, 2, 3, 7, "K", 12345)
        assert in_worker(lambda: bool(closed)) is False
        if mode == "a":
            x[3] = 30
            assert in_worker(read)[2] == 30
    with h5py.File(tmp_path / "a.h5", "w") as file:  # no worker keeps it locked
        file["x"] = [1]
        x = file["x"]
        assert in_worker(lambda: x[0]) == 1


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_open_netcdf_objects_are_opened_again(in_worker, tmp_path, monkeypatch, form):
    import netCDF4

    with netCDF4.Dataset(tmp_path / "a.nc", "w", format=form) as closed:
        closed.createDimension("time", 4)
        home = closed.createGroup("g") if form == "NETCDF4" else closed
        for name in ("real", "stored"):
            variable = home.createVariable(name, "i2", ("time",))
            variable.scale_factor = 0.5
            variable[:] = np.arange(4)
    monkeypatch.chdir(tmp_path)
    with netCDF4.Dataset("a.nc") as file:
        monkeypatch.chdir("/")
        group = file.groups.get("g", file)
        stored = group["stored"]
        stored.set_auto_scale(False)
        assert in_worker(lambda: [float(group["real"][3]), float(stored[3])]) == [3, 6]
        assert in_worker(lambda: (len(file.dimensions["time"]), bool(closed))) == (4, False)


@pytest.mark.parametrize("is_left_early", [False, True])
def test_a_file_that_workers_opened_can_be_written_between_loops(
    in_worker, tmp_path, is_left_early
):
    class Lazy:
        file = None

        def __len__(self):
            return 20

        def __getitem__(self, index):
            self.file = self.file or h5py.File(tmp_path / "a.h5")
            return self.file["x"][index]

    loader = stoker.DataLoader(Lazy(), num_workers=2)
    for value in range(4):
        with h5py.File(tmp_path / "a.h5", "w") as file:
            file["x"] = np.full(20, value)
        assert set(map(int, itertools.islice(loader, 3 if is_left_early else None))) == {value}


def test_open_files_locks_and_descriptors(in_worker, tmp_path):
    (tmp_path / "in").write_text("one\ntwo\n")
    lock = threading.Lock()
    with open(tmp_path / "in") as text, open(tmp_path / "out", "w") as out, lock:
        text.readline()
        out.write("mine\n")

        def use():
            with lock:
                out.write(text.readline())

        in_worker(use)
        number = text.fileno()
        with pytest.raises(OSError, match="Bad file descriptor"):
            in_worker(lambda: os.pread(number, 1, 0))
    assert (tmp_path / "out").read_text() == "mine\ntwo\n"


@pytest.mark.parametrize("kind", [set, frozenset])
def test_a_set_of_names_keeps_its_order(in_worker, kind):
    names = kind(f"class {number}" for number in range(50))
    same = [names]

    def look():
        return list(names), names, names is same[0], isinstance(names, kind), len(names | {"a"})

    assert in_worker(look) == look()
    assert type(in_worker(look)[1]) is kind


def test_the_process_is_as_it_is_now(in_worker, tmp_path, monkeypatch):
    in_worker(int)
    monkeypatch.setenv("FOLD", "3")
    monkeypatch.chdir(tmp_path)
    torch.set_default_dtype(torch.float64)
    try:
        seen = in_worker(lambda: (os.environ["FOLD"], os.getcwd(), torch.ones(1).dtype))
    finally:
        torch.set_default_dtype(torch.float32)
    assert seen == ("3", str(tmp_path), torch.float64)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        in_worker(lambda: np.float64(1) / 0)


class Holder(torch.utils.data.Dataset):
    def __init__(self, thing):
        self.fine = list(range(1000))
        self.parts = [1, {"deep": collections.UserList([2, thing])}]

    def __len__(self):
        return 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: (letter for letter in "abc"),
        lambda: np.frombuffer(mmap.mmap(-1, 4096)),
        multiprocessing.Queue,
        multiprocessing.Event,
        lambda: multiprocessing.Pipe()[0],
        functools.partial(socket.socket, socket.AF_UNIX),
        lambda: h5py.File("none", "w", driver="core", backing_store=False),
    ],
)
def test_what_cannot_be_sent_is_named(make):
    thing = make()
    with pytest.raises(stoker.SpecError, match="can't be sent") as caught:
        iter(stoker.DataLoader(Holder(thing), num_workers=1))
    way = f"dataset.parts[1]['deep'].data[1], a {type(thing).__name__},"
    assert str(caught.value).startswith(way)
    with pytest.raises(stoker.SpecError, match="collate_fn's variable thing"):
        iter(stoker.DataLoader([1], num_workers=1, collate_fn=lambda _: thing))


def test_generators_that_a_dataset_holds_give_the_same_under_any_workers(in_worker):
    held = [np.random.default_rng(1), np.random.PCG64(2), np.random.SeedSequence(3)]
    twins = [np.random.RandomState(4), np.random.RandomState(4)]
    others = [random.Random(5), torch.Generator()]

    def draw(_):
        assert twins[0].rand() == twins[1].rand()
        return (
            *(held[0].random(), held[0].spawn(1)[0].random(), held[1].random_raw()),
            *(held[2].spawn(1)[0].generate_state(1)[0], twins[0].randn() + twins[1].randn()),
            *(others[0].random(), torch.rand((), generator=others[1]).item()),
        )

    def drawn_by(workers):
        torch.manual_seed(0)
        loader = stoker.DataLoader(range(6), None, num_workers=workers, worker_init_fn=id)
        loader.collate_fn = draw
        return [*loader, *loader]

    batches = drawn_by(1)
    assert drawn_by(2) == batches
    assert all(len(set(draws)) == len(batches) for draws in zip(*batches, strict=True))


def test_many_loops_leak_nothing(in_worker, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = [1]
    file, array = h5py.File(tmp_path / "a.h5"), np.zeros(1 << 18)

    def resources():
        process = psutil.Process()
        return file["x"][0], array[0] * 0, process.num_fds(), len(process.memory_maps(False)) // 20

    def after(loops):
        for _ in range(loops):
            array[0] += 1
            in_worker(resources)
        return np.array([*in_worker(resources), *resources(), arena_bytes() >> 20])

    assert (np.add(after(3), [0, 0, 0, 1, 0, 0, 0, 1, 2]) >= after(40)).all()
