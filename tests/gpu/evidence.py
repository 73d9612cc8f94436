"""All that gpu-check sees, written as it comes, so that even a check that is cut off leaves it."""

import json
import threading
import time


class Evidence:
    """Three files, to which each run adds."""

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._start = time.monotonic()
        self._lock = threading.Lock()

    def output(self, test, line):
        """A command, or a line that it printed."""
        self._add("output.log", f"{time.monotonic() - self._start:7.2f} {test}: {line}")

    def result(self, **facts):
        self._add("results.jsonl", json.dumps(facts))

    def say(self, text):
        self._add("summary.txt", text)
        print(text, flush=True)

    def _add(self, name, line):
        with self._lock, open(self.folder / name, "a", encoding="utf-8") as file:
            print(line, file=file)
