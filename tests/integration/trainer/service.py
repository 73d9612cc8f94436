"""A real stokerd, and the commands that its user has."""

import json
import signal
import subprocess

from tests.support.processes import (
    PATIENCE,
    ask,
    daemon_at,
    run_stoker,
    signal_child,
    started,
    wait_until,
)


class Service:
    def __init__(self, space, directory, stack):
        self.space, self.stack = space, stack
        self.socket, self.state = directory / "d.sock", directory / "state"
        self.options = {}  # of its process

    def start(self):
        daemon = daemon_at(self.socket, "--state-dir", self.state, **self.options)
        self.daemon = self.stack.enter_context(daemon)

    def restart(self, how=signal.SIGTERM):
        self.daemon.send_signal(how)
        self.daemon.wait(PATIENCE)
        self.start()

    def run(self, *arguments, **options):
        return run_stoker(*arguments, "--socket", self.socket, **options)

    def report(self, *arguments, **options):
        result = self.run(*arguments, "--json", **options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def submit(self, job, *flags, **options):
        return self.report("submit", *self.space.command(job, *flags)[2:], **options)["id"]

    def start_command(self, *arguments):
        command = [self.space.program, *map(str, arguments), "--socket", self.socket]
        return started(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def submitting(self, job, *flags):
        return self.start_command("submit", *self.space.command(job, *flags)[2:])

    def job(self, number):
        return ask(self.socket, "job.status", id=number)["result"]

    def await_job(self, number, condition):
        def look():
            job = self.job(number)
            assert job["state"] != "failed" or condition(job), job
            return condition(job) and job

        return wait_until(look)

    def await_state(self, number, state):
        return self.await_job(number, lambda job: job["state"] == state)

    def await_steps(self, number, beyond=0, other_than=None):
        return self.await_job(
            number,
            lambda job: (
                job["state"] == "training" and job["step"] > beyond and job["pid"] != other_than
            ),
        )

    def strike(self, job, how):
        assert signal_child(job["pid"], self.daemon.pid, how)

    def log(self, number):
        return self.run("logs", number).stdout
