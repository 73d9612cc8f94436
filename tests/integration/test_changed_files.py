"""What may be done to a file while a stream reads it."""

import os
import shutil
import time

import h5py
import pytest

import stoker
from tests.support.files import check_epoch, values, write

X = values((300, 2000))


def open_stream(path):
    time.sleep(0.02)  # so that the file's time of change can move
    loader = stoker.Loader(path, ["x"], workers=0, memory="40MiB", shuffle="global")
    assert stoker.inspect(path, ["x"])["plan"]["name"] == "global, row by row"
    return loader


def rewrite(path):
    before = path.stat()
    with h5py.File(path, "r+") as file:
        file["x"][...] = 0
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def rewrite_and_chmod(path):
    rewrite(path)
    path.chmod(0o400)


def replace(path):
    other = write(path.with_name("other.h5"), {"x": X * 0})
    shutil.copystat(path, other)
    shutil.copy2(other, path)


@pytest.mark.parametrize("is_early", [True, False])
@pytest.mark.parametrize("change", [rewrite, rewrite_and_chmod, replace])
def test_a_rewrite_is_seen_though_the_time_of_modification_is_put_back(tmp_path, change, is_early):
    path = write(tmp_path / "data.h5", {"x": X})
    with open_stream(path) as loader:
        if not is_early:
            check_epoch(loader, {"x": X})
        change(path)
        with pytest.raises(stoker.DataError, match=r"data.h5: the file has changed"):
            check_epoch(loader, {"x": X})


@pytest.mark.parametrize("is_early", [True, False])
@pytest.mark.parametrize(
    "change",
    [
        lambda path: path.chmod(0o400),
        lambda path: path.rename(path.with_name("renamed.h5")),
        lambda path: (path.rename(path.with_name("away")), path.with_name("away").rename(path)),
        lambda path: os.link(path, path.with_name("link.h5")),
    ],
    ids=["chmod", "rename", "rename and back", "link"],
)
def test_what_leaves_the_bytes_alone_does_not_end_a_run(tmp_path, change, is_early):
    path = write(tmp_path / "data.h5", {"x": X})
    with open_stream(path) as loader:
        if not is_early:
            check_epoch(loader, {"x": X})
        change(path)
        check_epoch(loader, {"x": X})
