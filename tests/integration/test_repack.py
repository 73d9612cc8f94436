"""`stoker repack` writes what h5py reads as the same file, or writes nothing."""

import os
import pty
import re
import signal
import subprocess
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest

import stoker
from tests.support.files import check_epoch, read, values, write
from tests.support.hdf5_equality import assert_same_file
from tests.support.processes import (
    BIN,
    python_command,
    report_of,
    run_stoker,
    started,
    status_field,
    wait_until,
)

RECORD = np.dtype([("a", ">i2"), ("b", "S5"), ("c", "f8", (2,))], align=True)


@pytest.fixture
def source(tmp_path):
    return tmp_path / "in.h5"


@pytest.fixture
def output(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out/out.h5"


def counting(*shape):
    return np.arange(np.prod(shape), dtype="u4").reshape(shape)


def records(count):
    table = np.zeros(count, RECORD)
    table["a"], table["b"], table["c"] = values(count, ">i2"), "ab", values((count, 2))
    return table


def refusal(status, source, output, *options):
    before = sorted(output.parent.iterdir())
    result = run_stoker("repack", source, "-o", output, *options)
    assert result.returncode == status, result.stderr
    assert sorted(output.parent.iterdir()) == before
    return result.stderr


def write_menagerie(path):
    write(path.parent / "other.h5", {"x": values((6, 3))}, chunks=(2, 2), compression="lzf")
    with h5py.File(path, "w", track_order=True, userblock_size=512) as file:
        group = file.create_group("z group/größe", track_order=True)
        file["type"] = RECORD
        file["type"].attrs["unit"] = "m"
        group.create_dataset("typed", data=records(7), dtype=file["type"], chunks=(2,))
        x = file.create_dataset("x", data=values((50, 9), ">f2"), maxshape=(None, 9), fillvalue=3)
        file["scalar"], file["null"], file["no rows"] = 2.5, h5py.Empty("i4"), np.zeros((0, 4))
        file.create_dataset("unwritten", (9, 2), "i2", chunks=(3, 2), fillvalue=-7)
        file.create_dataset("text", data=["", "ü", "x" * 9000] * 700, compression=1)
        ragged = file.create_dataset("ragged", (3, 2), h5py.vlen_dtype("i2"))
        ragged[1, 1] = np.arange(5)
        file["mixed"] = np.array([(1, "a"), (2, "bc")], [("n", "u1"), ("s", h5py.string_dtype())])
        file["enum"] = np.array([0, 1], h5py.enum_dtype({"no": 0, "yes": 1}, "u1"))
        file["references"] = np.array([x.ref, group.ref, h5py.Reference()], h5py.ref_dtype)
        file["scale"] = np.arange(50.0)
        file["scale"].make_scale("time")
        x.dims[0].attach_scale(file["scale"])
        file["alias"], group["root"] = x, file["/"]
        file["soft"], file["dangling"] = h5py.SoftLink("/x"), h5py.SoftLink("/nowhere")
        file["external"] = h5py.ExternalLink("other.h5", "/x")
        layout = h5py.VirtualLayout((6, 3), "f4")
        layout[:] = h5py.VirtualSource("other.h5", "x", (6, 3))
        file.create_virtual_dataset("virtual", layout)
        for index in reversed(range(20)):
            group[f"member {index}"] = group.attrs[f"attribute {index}"] = index
        file.attrs.update(large=np.arange(20_000), empty=h5py.Empty("f4"), words=["a", "bc"])
        file.attrs["region"] = x.regionref[3:9, 2]
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3")
    return path


def test_every_object_link_and_attribute_is_kept(source):
    output = write_menagerie(source).with_name("out.h5")
    report = report_of("repack", source, "-o", output)
    assert_same_file(source, output)
    assert output.read_bytes()[:512] == source.read_bytes()[:512]
    assert (report["output_bytes"], report["warnings"]) == (output.stat().st_size, [])
    with h5py.File(output) as file:
        assert file["x"].dims[0]["time"] == file["scale"]
        assert file["z group/größe/typed"].id.get_type().committed()


def test_links_that_would_break_are_pointed_out(source, output):
    report = report_of("repack", write_menagerie(source), "-o", output)
    assert '"external"' in report["warnings"][0]


def test_large_datasets_of_any_type_and_layout_keep_their_bytes(source, output):
    datasets = {
        "tall": (counting(3000, 4000), {"chunks": (3000, 16), "compression": 1}),
        "swapped": (values((700, 900), ">i8"), dict(hdf5plugin.Bitshuffle())),
        "records": (records(200_000), {"compression": "lzf"}),
        "names": (np.arange(500_000).astype("S9"), {"compression": 1}),
        "szip": (counting(1100, 1000), {"compression": "szip"}),
        "wide rows": (counting(2, 3, 700_001), {"chunks": (1, 1, 9999)}),
        "a * in its name": (counting(1100, 1000), {}),
    }
    with h5py.File(write(source, datasets), "a") as file:
        file["swapped"].attrs["scale_factor"] = 0.5  # netCDF's packing stays as it is
        arrays = file.create_dataset("arrays", (400_000,), np.dtype(("f2", (3, 2))))
        arrays[...] = values((400_000, 3, 2), "f2")
        file["long double"] = np.arange(300_000, dtype=np.longdouble)
        file.create_dataset("sparse", (3000, 1000), "i2", chunks=(9, 99), fillvalue=-1)[7] = 2
    report = report_of("repack", source, "-o", output, "--memory", "48MiB")
    assert_same_file(source, output)
    assert '"tall" has chunks so tall' in report["warnings"][0]
    with stoker.Loader(output, ["tall"], batch_size=500) as loader:
        check_epoch(loader, {"tall": datasets["tall"][0]})


@pytest.mark.parametrize("rows", [1, 300, 5000])
def test_shuffling_keeps_each_sample_together(source, output, rows):
    datasets = {
        "row": np.arange(rows),
        "g/x": (counting(rows, 3, 700), {"compression": 1}),
        "records": records(rows),
        "text": [f"sample {row}" for row in range(rows)],
        "pairs": [[f"{row}", f"-{row}"] for row in range(rows)],
        "nothing": np.zeros((rows, 0)),
        "count": rows,
    }
    report = report_of("repack", write(source, datasets), "-o", output, "--shuffle")
    assert set(report["shuffled"]) == set(datasets) - {"count"}
    order = read(output, "row")
    assert sorted(order) == list(range(rows))
    assert np.sum(order == np.arange(rows)) < 10
    assert_same_file(source, output, dict.fromkeys(report["shuffled"], order))


@pytest.mark.parametrize("shape", [(3_000_000, 1), (20_000, 800), (40, 270_000), (5, 2_000_000)])
def test_a_shuffle_beyond_memory_is_global_and_depends_on_the_seed_alone(source, output, shape):
    x = counting(*shape)
    write(source, {"x": x}, chunks=(min(shape[0], 10_000), min(shape[1], 50)))

    def order_with(*options):
        report_of("repack", source, "-o", output, "--overwrite", "--shuffle", *options)
        shuffled = read(output, "x")
        order = shuffled[:, 0] // shape[1]
        assert np.array_equal(np.sort(order), np.arange(len(x)))
        assert np.array_equal(shuffled, x[order])
        return order

    order = order_with("--memory", "48MiB")
    assert np.array_equal(order, order_with("--workers", "1"))
    assert not np.array_equal(order, order_with("--seed", "1"))
    if len(x) > 1000:  # every hundredth of the copy has rows of every tenth of the original
        assert all(len(set(part * 10 // len(x))) == 10 for part in order.reshape(100, -1)[:, :200])


def test_fields_say_which_datasets_are_samples(source, output):
    write(source, {"x": counting(40, 2), "y": np.arange(40), "mean": np.ones(40), "names": ["a"]})
    assert '"names" has 1 rows but "mean" has 40' in refusal(2, source, output, "--shuffle")
    assert "--fields" in refusal(2, source, output, "--shuffle", "--fields", "x,names")
    assert 'Did you mean "mean"' in refusal(1, source, output, "--shuffle", "--fields", "means")
    assert "requires --shuffle" in refusal(2, source, output, "--fields", "x")

    report = report_of("repack", source, "-o", output, "--shuffle", "--fields", "/x,y")
    assert '"mean"' in report["warnings"][0]
    assert_same_file(source, output, dict.fromkeys(["x", "y"], read(output, "y")))


def test_a_shuffle_that_would_misalign_anything_is_refused(source, output):
    write_menagerie(source)
    assert "is a link to other.h5" in refusal(2, source, output, "--shuffle")
    assert "in another file" in refusal(2, source, output, "--shuffle", "--fields", "external")
    assert 'a region of "x"' in refusal(2, source, output, "--shuffle", "--fields", "x")


def test_nothing_is_overwritten_unasked_and_the_input_never(source, output):
    before = write_menagerie(source).read_bytes()
    output.write_text("precious")
    assert "--overwrite" in refusal(2, source, output)
    assert output.read_text() == "precious"

    os.link(source, output.with_name("hard.h5"))
    output.with_name("soft.h5").symlink_to(source)
    for name in (source, *map(output.with_name, ["hard.h5", "soft.h5"])):
        assert "input" in refusal(2, source, name, "--overwrite")
    assert "part of the input" in refusal(2, source, source.with_name("other.h5"), "--overwrite")
    assert "not a regular file" in refusal(2, source, output.parent, "--overwrite")
    assert source.read_bytes() == before

    report_of("repack", source, "-o", output, "--overwrite")
    assert h5py.is_hdf5(output)


@pytest.mark.parametrize("rows", [10, 2000])
def test_a_corrupt_chunk_leaves_the_old_output(source, output, rows):
    write(source, {"x": counting(rows, 1000)}, chunks=(5, 1000), compression=1)
    with h5py.File(source, "a") as file:
        file["x"].id.write_direct_chunk((5, 0), b"nonsense")
    output.write_text("precious")
    assert 'in.h5: "x"' in refusal(1, source, output, "--overwrite")
    assert output.read_text() == "precious"


@pytest.mark.parametrize(
    ("data", "message"),
    [(np.zeros(1 << 20), "the copy takes 8"), (["x" * 100_000] * 80, "No space left")],
    ids=["foreseen", "unforeseen"],
)
def test_a_full_disk_leaves_nothing(source, output, data, message):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode != 0:
        pytest.skip("mount namespaces are forbidden")
    script = 'mount -t tmpfs -o size=2m none "$1" && "${@:2}"; echo "$?" $(ls -A "$1")'
    command = [BIN / "stoker", "repack", write(source, {"x": data}), "-o", output]
    result = subprocess.run(
        ["unshare", "-rm", "bash", "-c", script, "bash", output.parent, *command],
        capture_output=True,
        text=True,
    )
    assert result.stdout == "1\n"
    assert message in result.stderr


# As on NFS, where a file can't be made without a name.
WITHOUT_TMPFILE = """
    import ctypes, errno, os, sys
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(0x7FFF0000))  # allow the rest
    has_flag = (ctypes.c_uint64 * 3)(2 | 7 << 32, os.O_TMPFILE, os.O_TMPFILE)
    number = seccomp.seccomp_syscall_resolve_name(b"openat")
    refuse = 0x50000 | errno.EOPNOTSUPP
    assert seccomp.seccomp_rule_add_array(rules, refuse, number, 1, has_flag) == 0
    assert seccomp.seccomp_load(rules) == 0
    os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.fixture(scope="module")
def slow_source(tmp_path_factory):
    """Its strings keep the first worker busy, and then "x" is streamed."""
    datasets = {"text": np.arange(500_000).astype("S").astype(object), "x": counting(2000, 1000)}
    return write(tmp_path_factory.mktemp("slow") / "in.h5", datasets)


def descendants(pid):
    try:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except (FileNotFoundError, ProcessLookupError):
        return []
    return [found for child in children for found in [int(child), *descendants(child)]]


def private_bytes(pid):
    try:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    except (FileNotFoundError, ProcessLookupError):
        return 0
    return sum(
        int(line.split()[1]) << 10 for line in lines if line.startswith(("Pss_Anon", "Pss_Shmem"))
    )


def bytes_of_family(pid):
    return sum(map(private_bytes, [pid, *descendants(pid)]))


@pytest.mark.parametrize("is_distant", [False, True])
@pytest.mark.parametrize("options", [[], ["--shuffle"]])
def test_all_processes_together_stay_within_memory(
    source, output, options, is_distant, monkeypatch
):
    if is_distant:
        monkeypatch.setenv("STOKER_IO", "distant")
    datasets = {"x": counting(4000, 10_000), "text": ["x" * 20_000] * 4000}
    write(source, datasets, compression="lzf")
    command = [BIN / "stoker", "repack", source, "-o", output, "--memory", "48MiB", *options]
    peak = 0
    with started(command) as process:
        while process.poll() is None:
            # A segment counts twice in a look during which a process maps it.
            peak = max(peak, min(bytes_of_family(process.pid), bytes_of_family(process.pid)))
    assert process.returncode == 0
    assert 0 < peak <= 48 << 20


@pytest.mark.parametrize("shape", [(4000, 2000), (2, 4_000_000)])
@pytest.mark.parametrize("options", [[], ["--shuffle"]])
def test_too_little_memory_names_an_amount_that_does(source, output, shape, options):
    write(source, {"x": np.zeros(shape, "f4")}, chunks=shape, compression="lzf")
    message = refusal(2, source, output, "--memory", "32MiB", *options)
    mebibytes = int(re.search(r'"(\d+)MiB" or more', message)[1])
    mebibytes += mebibytes // 4 if "add a quarter" in message else 0
    report_of("repack", source, "-o", output, "--memory", f"{mebibytes}MiB", *options)


def stop_worker_in_mid_skeleton(process):
    def writer():
        for pid in descendants(process.pid):
            if status_field(pid, "Name") == "stoker-worker":
                written = Path(f"/proc/{pid}/io").read_text().split("wchar:")[1].split()[0]
                return pid if int(written) > 100_000 else None
        return None

    os.kill(pid := wait_until(writer), signal.SIGSTOP)
    return pid


@pytest.mark.parametrize(
    ("number", "has_tmpfile"),
    [(signal.SIGINT, True), (signal.SIGKILL, True), (signal.SIGTERM, False)],
)
def test_a_signal_leaves_nothing(slow_source, output, number, has_tmpfile):
    command = [BIN / "stoker", "repack", slow_source, "-o", output]
    with started(
        command if has_tmpfile else python_command(WITHOUT_TMPFILE, *command),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        stop_worker_in_mid_skeleton(process)
        assert not output.exists()
        assert has_tmpfile or len(list(output.parent.iterdir())) == 1
        process.send_signal(number)
        assert process.wait() == -number
    assert list(output.parent.iterdir()) == []


def test_the_next_copy_removes_a_hidden_file_once_its_writer_is_killed(slow_source, output):
    small = write(output.parent.parent / "small.h5", {"x": counting(4, 4)})

    def hidden_after_another_copy():
        command = [BIN / "stoker", "repack", small, "-o", output, "--overwrite"]
        subprocess.run(python_command(WITHOUT_TMPFILE, *command), check=True)
        return list(output.parent.glob(".stoker-*"))

    command = [BIN / "stoker", "repack", slow_source, "-o", output.with_name("slow.h5")]
    with started(python_command(WITHOUT_TMPFILE, *command)) as process:
        stop_worker_in_mid_skeleton(process)
        process.send_signal(signal.SIGSTOP)
        assert len(hidden_after_another_copy()) == 1
    wait_until(lambda: not hidden_after_another_copy())  # its daemon has the file a moment longer


def test_a_killed_worker_and_a_hidden_name_change_no_byte(slow_source, output):
    report_of("repack", slow_source, "-o", expected := output.with_name("expected.h5"))
    command = [BIN / "stoker", "repack", slow_source, "-o", output]
    with started(python_command(WITHOUT_TMPFILE, *command)) as process:
        os.kill(stop_worker_in_mid_skeleton(process), signal.SIGKILL)
        assert process.wait() == 0
    assert output.read_bytes() == expected.read_bytes()
    assert sorted(output.parent.iterdir()) == [expected, output]


@pytest.mark.parametrize("meddling", ["input", "output"])
def test_what_happens_meanwhile_is_noticed(slow_source, output, meddling):
    command = [BIN / "stoker", "repack", slow_source, "-o", output]
    with started(command, stderr=subprocess.PIPE) as process:
        worker = stop_worker_in_mid_skeleton(process)
        (slow_source if meddling == "input" else output).touch()
        os.kill(worker, signal.SIGCONT)
        assert ("changed" if meddling == "input" else "exists") in process.communicate()[1]
        assert process.returncode != 0
    assert not output.exists() or output.stat().st_size == 0


def test_progress_leaves_one_line_on_a_terminal_and_is_plain_elsewhere(source, output):
    write(source, {"x": counting(5000, 1000)})
    result = run_stoker("repack", source, "-o", output)
    assert result.stderr.splitlines()[-1].startswith("100% of 19")
    assert "\x1b" not in result.stderr
    assert result.stdout.startswith(f"wrote {output}: 1 dataset, 19")

    screen, terminal = pty.openpty()
    command = [BIN / "stoker", "repack", source, "-o", output, "--overwrite"]
    subprocess.run(command, stderr=terminal, env={**os.environ, "TERM": "xterm"}, check=True)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert "100% of 19" in shown.split("\r")[-2]
    assert shown.count("\n") == 1
