"""What a person sees: `top` in a real terminal, help and completion."""

import contextlib
import os
import re
import shlex
import subprocess

import numpy as np
import pytest

import stoker
from tests.support.files import write
from tests.support.processes import BIN, run_stoker, wait_until

COMMANDS = """train check evaluate predict inspect bench repack submit status top set pause resume
stop wait     logs remove completion doctor service""".split()  # noqa: SIM905


@contextlib.contextmanager
def top_in_tmux(directory, columns, variables=""):
    """A server of the test's own. Gives a function that sends it a command."""

    def tmux(*words):
        command = ["tmux", "-S", directory / "tmux", "-f", os.devnull, *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    program = shlex.quote(str(BIN / "stoker"))
    tmux("new", "-d", "-x", columns, "-y", 24, f"{variables} {program} top; echo status $?; cat")
    try:
        yield tmux
    finally:
        tmux("kill-server")


def screen_with(tmux, text, *flags):
    return wait_until(lambda: text in (screen := tmux("capture-pane", "-p", *flags)) and screen)


@pytest.mark.parametrize("columns", [80, 160])
def test_top_follows_streams_as_they_come_and_go(tmp_path, monkeypatch, columns):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    path = write(tmp_path / "\x1b[2Jend.h5", {"x": np.arange(1000)})
    with top_in_tmux(tmp_path, columns) as tmux:
        screen_with(tmux, "No job or stream is running.")
        with stoker.Loader(path, workers=2, prefetch=4) as loader:
            screen = screen_with(tmux, "[########] 4/4")
            assert r"x1b[2Jend.h5" in screen
            assert (str(tmp_path) in screen) == (columns == 160)
            for worker in loader.stats()["workers"]:
                assert f" {worker['cpu']}:" in screen
        screen_with(tmux, "No job or stream is running.")
        tmux("send-keys", "q")
        screen_with(tmux, "status 0")


@pytest.mark.parametrize(("variables", "has_colour"), [("NO_COLOR=", True), ("NO_COLOR=1", False)])
def test_top_obeys_no_color(tmp_path, variables, has_colour):
    path = write(tmp_path / "data.h5", {"x": np.arange(1000)})
    with stoker.Loader(path), top_in_tmux(tmp_path, 80, variables) as tmux:
        assert bool(re.search(r"\x1b\[3[1-7]m", screen_with(tmux, "####", "-e"))) == has_colour


def test_top_in_a_pipe_points_to_status():
    result = run_stoker("top")
    assert (result.returncode, "stoker status" in result.stderr) == (2, True)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command):
    result = run_stoker(command, "--help")
    assert result.returncode == 0
    assert re.search(f"Example:\n *stoker {command}", result.stdout)  # CLI11 2.5 drops the indent


def completions(line):
    script = f"""eval "$(stoker completion bash)"; COMP_WORDS=({line})
        COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _stoker; echo "${{COMPREPLY[*]}}" """
    environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    return subprocess.check_output(["bash", "-c", script], env=environment, text=True).split()


def test_bash_completes_commands_flags_and_ids(tmp_path):
    assert sorted(completions("stoker ''")) == sorted([*COMMANDS, "--help", "--version"])
    for command in COMMANDS:
        listing = run_stoker(command, "--help").stdout
        flags = re.findall(r"^ {2,10}(?:-\w, *)?(--[\w-]+)", listing, re.M)
        assert sorted(completions(f"stoker {command} --")) == sorted(flags)
    with stoker.Loader(write(tmp_path / "data.h5", {"x": np.arange(10)})) as loader:
        assert any(
            word.endswith(f".{loader.stats()['id']}") for word in completions("stoker set ''")
        )
