"""`stoker service`. A script stands in for systemctl, whose manager no test may start."""

import configparser
import json
import os
import shutil
import subprocess

import pytest

from tests.support.processes import BIN, daemon_at

SYSTEMCTL = """#!/bin/sh
shift 2
echo "$*" >> "$HOME/calls"
case " is-active $FAILING " in *" $1 "*) exit 1;; esac
"""


class Home:
    def __init__(self, path):
        self.path, self.units = path, path / ".config/systemd/user"
        self.program = BIN / "stoker"
        (path / "systemctl").write_text(SYSTEMCTL)
        (path / "systemctl").chmod(0o755)

    def service(self, *words, **variables):
        folders = dict.fromkeys(("HOME", "PATH", "XDG_RUNTIME_DIR"), str(self.path))
        command = [self.program, "service", *words]
        return subprocess.run(command, env=folders | variables, capture_output=True, text=True)

    def calls(self):
        return (self.path / "calls").read_text().splitlines()

    def install_stoker_in(self, name):
        (self.path / name).mkdir()
        self.program = shutil.copy(BIN / "stoker", self.path / name)
        (self.path / name / "stokerd").symlink_to(BIN / "stokerd")


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path)


def test_units_are_written_started_and_removed(home):
    for _ in range(2):  # as after an upgrade
        assert "running" in home.service("install").stdout
        assert home.calls()[-3:] == [
            "daemon-reload",
            "enable stoker.service",
            "restart stoker.service",
        ]
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(home.units / "stoker.service")
    assert unit["Service"]["ExecStart"] == f'"{BIN}/stokerd"'
    assert (unit["Service"]["Type"], unit["Install"]["Also"]) == ("notify", "stoker.socket")

    (home.units / "other.service").touch()
    assert len(json.loads(home.service("uninstall", "--json").stdout)["units"]) == 2
    assert home.calls()[-2:] == ["disable --now stoker.service stoker.socket", "daemon-reload"]
    assert os.listdir(home.units) == ["other.service"]
    assert home.service("uninstall").returncode == 0


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_them_from_a_folder_with_an_odd_name(home):
    home.install_stoker_in("100% my énv")
    assert home.service("install", XDG_CONFIG_HOME=str(home.path / "etc")).returncode == 0
    units = list((home.path / "etc/systemd/user").iterdir())
    verify = ["systemd-analyze", "verify", "--recursive-errors=no", "--user", *units]
    result = subprocess.run(verify, capture_output=True, text=True)
    assert (len(units), result.returncode, result.stderr) == (2, 0, "")


def test_a_folder_that_systemd_would_misread_is_refused(home):
    home.install_stoker_in('a"\nb')
    assert "plain characters" in home.service("install").stderr
    assert not home.units.exists()


@pytest.mark.parametrize("action", ["install", "uninstall"])
def test_a_unit_that_somebody_typed_is_kept(home, action):
    home.units.mkdir(parents=True)
    (home.units / "stoker.socket").write_text("mine")
    assert "Move it away" in home.service(action).stderr
    assert [path.read_text() for path in home.units.iterdir()] == ["mine"]


@pytest.mark.parametrize("lack", [{"PATH": "/nowhere"}, {"FAILING": "show-environment"}])
def test_without_a_manager_nothing_is_written(home, lack):
    result = home.service("install", **lack)
    assert (result.returncode, '"stokerd &"' in result.stderr) == (1, True)
    assert not home.units.exists()


def test_a_daemon_that_does_not_start_is_a_failure(home):
    result = home.service("install", FAILING="restart")
    assert (result.returncode, "journalctl" in result.stderr) == (1, True)


def test_a_daemon_started_by_hand_keeps_its_socket(home):
    with daemon_at(home.path / "stoker/stokerd.sock") as daemon:
        assert f"kill {daemon.pid}" in home.service("install").stderr
    assert not home.units.exists()
