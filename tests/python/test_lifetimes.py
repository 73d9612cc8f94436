"""Arrays, threads, signals and other processes."""

import gc
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import jax
import numpy as np
import pytest
import torch

import stoker
from tests.support.files import check_epoch, digests
from tests.support.processes import (
    is_alive,
    processes_of,
    run_python,
    segments_of,
    status_field,
    wait_until,
    worker_pids,
)

HOLDERS = {
    "slice": lambda x: x[::2, 1:][:, ::3],
    "memoryview": memoryview,
    "torch": torch.from_numpy,
    "torch by DLPack": torch.from_dlpack,
    "jax": jax.device_put,
    "jax by DLPack": jax.dlpack.from_dlpack,
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_an_array_stays_right_while_anything_refers_to_it(path, holder):
    loader = stoker.Loader(path)
    batch = next(iter(loader))
    assert np.shares_memory(batch["x"], loader._stream.ring())
    held = HOLDERS[holder](batch["x"])
    expected = np.asarray(held).copy()
    del batch
    digests(loader, 200)
    loader.close()
    del loader
    gc.collect()
    np.testing.assert_array_equal(np.asarray(held), expected)


def test_holding_every_batch_neither_hangs_nor_overwrites(path, data):
    loader = stoker.Loader(path, batch_size=2, prefetch=2)
    epochs = [list(loader), list(loader)]
    for batches in epochs:
        check_epoch(batches, data)
    del epochs, batches
    assert all(np.shares_memory(batch["x"], loader._stream.ring()) for batch in loader)


def test_a_dropped_loader_frees_its_workers_and_memory(path):
    gc.collect()
    before = segments_of(os.getpid())
    loader = stoker.Loader(path)
    processes = processes_of(loader)
    batch = next(iter(loader))
    del loader
    wait_until(lambda: not any(map(is_alive, processes)))
    assert len(segments_of(os.getpid()) - before) == 1
    del batch
    assert segments_of(os.getpid()) <= before


def test_a_loader_outlives_the_thread_that_made_it(path, data):
    with ThreadPoolExecutor(1) as thread:
        loader = thread.submit(stoker.Loader, path).result()
    for _ in range(10):
        check_epoch(loader, data)
    assert loader.stats()["restarts"] == 0


def stuck_loader(path):
    loader = stoker.Loader(path, workers=0, hang_timeout=1000)
    (worker,) = worker_pids(loader)
    os.kill(worker, signal.SIGSTOP)
    wait_until(lambda: status_field(worker, "State") == "T")
    return loader, worker


def is_waiting(loader):
    return loader.stats()["consumer_wait_seconds"] > 0.1


def test_ctrl_c_ends_a_wait_and_the_loop_can_go_on(path, data):
    loader, worker = stuck_loader(path)

    def interrupt():  # it can only run because the wait releases the GIL
        wait_until(lambda: is_waiting(loader))
        os.kill(os.getpid(), signal.SIGINT)

    batches = iter(loader)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    assert loader.state_dict()["next_batch"] == 0
    os.kill(worker, signal.SIGCONT)
    check_epoch(batches, data)


def test_closing_ends_another_threads_wait(path):
    loader, worker = stuck_loader(path)
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(list, loader)
        wait_until(lambda: is_waiting(loader))
        loader.close()
        with pytest.raises(stoker.Error, match="closed"):
            waiting.result()
    wait_until(lambda: not is_alive(worker))


def test_the_interpreter_exits_cleanly_under_a_reading_thread(path):
    script = """
        import sys, threading, time, stoker
        loader = stoker.Loader(sys.argv[1], batch_size=1, steps_per_epoch=10**9)
        threading.Thread(target=lambda: all(True for _ in loader), daemon=True).start()
        time.sleep(0.1)
    """
    run_python(script, path)


def test_a_pickled_loader_goes_on_in_a_spawned_process(path):
    loader = stoker.Loader(path, seed=5)
    digests(loader, len(loader))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        assert process.submit(digests, loader, 9).result() == digests(loader, 9)


def test_a_forked_child_is_refused_and_harms_nothing(path):
    script = """
        import os, sys, stoker
        from tests.support.files import check_epoch, read
        loader = stoker.Loader(sys.argv[1], ["x"])
        if os.fork() == 0:
            try:
                next(iter(loader))
            except stoker.Error as error:
                print(error)
            loader.close()
            sys.exit()
        os.wait()
        for _ in range(20):
            check_epoch(loader, {"x": read(sys.argv[1], "x")})
    """
    assert "has workers of its own" in run_python(script, path)


def test_a_forked_childs_batch_stays_as_it_was_while_the_parent_reads_on(path):
    script = """
        import os, sys, stoker
        loader = stoker.Loader(sys.argv[1], ["x"], prefetch=1)
        held = next(iter(loader))["x"]
        expected, (reader, writer) = held.copy(), os.pipe()
        if os.fork() == 0:
            os.read(reader, 1)
            print((held == expected).all(), flush=True)
            os._exit(0)
        del held
        for _ in range(3):
            for batch in loader: pass
        os.write(writer, b"!")
        os.wait()
    """
    assert run_python(script, path) == "True\n"


def test_a_batch_passes_through_jax_as_a_dict(path):
    batch = next(iter(stoker.Loader(path)))
    assert jax.jit(lambda batch: batch["x"][:, 0] - batch["y"])(batch).tolist() == [0] * 32
