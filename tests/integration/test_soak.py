"""Faults without end, on real processes. STOKER_SOAK_FAULTS sets how many, over all the plans."""

import collections
import concurrent.futures
import gc
import os
import random
import signal
import statistics
import time
import zlib

import pytest

import stoker
from tests.support.files import endless, write_plain_and_zipped
from tests.support.processes import signal_child, status_field, wait_until, worker_pids

FAULTS = int(os.environ.get("STOKER_SOAK_FAULTS", "240"))
PLANS = {
    "by row": {"fields": ["plain", "y"]},
    "pooled": {"fields": ["zipped", "y"], "shuffle": "pooled", "memory": "90MiB"},
}
WORKER_FAULTS = {"kill one": 70, "stop one": 15, "kill all": 8, "stop all": 2, "terminate one": 5}
DAEMON_FAULTS = {"kill the daemon": 12, "stop the daemon": 1}
SIGNALS = {"kill": signal.SIGKILL, "stop": signal.SIGSTOP, "terminate": signal.SIGTERM}
Use = collections.namedtuple("Use", "descriptors mappings kibibytes")


def use_of(pid):
    """The commonest of some looks, since starting a worker or answering takes some for a moment."""

    def look():
        time.sleep(0.01)
        with open(f"/proc/{pid}/maps") as maps:
            mappings = sum("stoker" in line and " rw-s " in line for line in maps)
        return len(os.listdir(f"/proc/{pid}/fd")), mappings, int(status_field(pid, "RssAnon"))

    return Use(*map(statistics.mode, zip(*(look() for _ in range(20)), strict=True)))


class Striker:
    def __init__(self, loader):
        self.loader, self.chance, self.struck = loader, random.Random(0), collections.Counter()

    def processes(self):
        def look():
            workers = worker_pids(self.loader)
            daemon = workers and status_field(workers[0], "PPid")
            is_ours = daemon and status_field(daemon, "PPid") == str(os.getpid())
            return is_ours and (int(daemon), workers)

        return wait_until(look)

    def await_progress(self):
        batches = self.loader.stats()["batches"]
        wait_until(lambda: self.loader.stats()["batches"] > batches + self.loader.spec["prefetch"])

    def strike_until(self, total, faults):
        while self.struck.total() < total:
            (fault,) = self.chance.choices(list(faults), faults.values())
            how, whom = fault.split(maxsplit=1)
            daemon, workers = self.processes()
            if whom == "the daemon":
                hits = [signal_child(daemon, os.getpid(), SIGNALS[how])]
            else:
                victims = workers if whom == "all" else [self.chance.choice(workers)]
                hits = [signal_child(pid, daemon, SIGNALS[how]) for pid in victims]
            self.struck[fault] += any(hits)
            time.sleep(self.chance.uniform(0, 0.03))
            if self.struck.total() % 5 == 0:
                self.await_progress()  # faults that leave no time for work would rightly end it

    def uses(self, faults):
        """Of the consumer, through all faults, and of one daemon, through those that spare it."""
        self.strike_until(faults // 10, WORKER_FAULTS | DAEMON_FAULTS)
        self.await_progress()
        self.processes()
        consumer_before = use_of(os.getpid())
        self.strike_until(faults // 2, WORKER_FAULTS | DAEMON_FAULTS)
        self.await_progress()
        self.strike_until(faults * 6 // 10, WORKER_FAULTS)
        daemon, _ = self.processes()
        daemon_before = use_of(daemon)
        self.strike_until(faults, WORKER_FAULTS)
        return {
            "consumer": (consumer_before, use_of(os.getpid())),
            "daemon": (daemon_before, use_of(daemon)),
        }


def hash_until(loader, is_done):
    running = 0
    for count, batch in enumerate(endless(loader), start=1):
        for array in (batch.indices, *batch.values()):
            running = zlib.crc32(array, running)
        if is_done(count):
            return count, running


@pytest.mark.timeout(300 + FAULTS)
@pytest.mark.parametrize("plan", PLANS)
def test_the_hash_stays_the_same_and_nothing_grows(tmp_path, plan):
    gc.collect()  # an earlier test's batch would be counted, until it is collected
    path = write_plain_and_zipped(tmp_path, rows=6000)
    keys = {"batch_size": 50, "workers": 2, "prefetch": 4, **PLANS[plan]}
    with (
        concurrent.futures.ThreadPoolExecutor() as threads,
        stoker.Loader(path, hang_timeout=0.1, **keys) as loader,
    ):
        striker = Striker(loader)
        striking = threads.submit(striker.uses, FAULTS // len(PLANS))
        batches, struck_hash = hash_until(loader, lambda _: time.sleep(0.001) or striking.done())
        uses = striking.result()
        restarts = loader.stats()["restarts"]
    print(f"\n{dict(striker.struck)}\n{batches} batches, {restarts} restarts\n{uses}")

    with stoker.Loader(path, **keys) as calm:
        assert hash_until(calm, lambda count: count == batches) == (batches, struck_hash)
    assert restarts > FAULTS // len(PLANS) // 2
    for before, after in uses.values():
        assert (after.descriptors, after.mappings) == (before.descriptors, before.mappings)
        assert after.kibibytes < before.kibibytes + 1024
