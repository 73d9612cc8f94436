"""Runs tests against the clock, and records how each ends."""

import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .trial import Failure, OutOfTime, Trial, Unavailable


class Runner:
    def __init__(self, target, evidence):
        self.target, self.evidence = target, evidence
        self.unfinished = {}  # the tests whose time ran out, by name

    def attempt(self, name, test, deadline):
        """Whatever the test does, this returns its result."""
        start = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as work:
            trial = Trial(name, self.target, Path(work), deadline, self.evidence)
            try:
                if start >= deadline:
                    raise OutOfTime("no time was left for it")
                verdict, said = "passed", test(trial)
            except Unavailable as reason:
                verdict, said = "skipped", str(reason)
            except Exception as error:
                if isinstance(error, OutOfTime):
                    self.unfinished[name] = test
                cause = str(error) if isinstance(error, Failure) else traceback.format_exc()
                verdict, said = "FAILED", "\n".join([cause, *trial.lines[-8:]])
        result = {"test": name, "on": self.target, "verdict": verdict, "said": said}
        result |= {"seconds": round(time.monotonic() - start, 2), "figures": trial.figures}
        self.evidence.result(**result)
        if said:
            text = said.replace("\n", "\n      ")
            self.evidence.say(f"  {name}{'' if verdict == 'passed' else ' ' + verdict}: {text}")
        return result

    def run_tests(self, step, tests, lanes, deadline):
        """So many at a time. One that hangs leaves half of the time to those behind it."""

        def run(name):
            is_last = name in list(tests)[-lanes:]
            limit = deadline if is_last else (time.monotonic() + deadline) / 2
            return self.attempt(f"{step}/{name}", tests[name], limit)

        with ThreadPoolExecutor(lanes) as pool:
            return list(pool.map(run, tests))
