"""Whole programs, with their modules and their state, are in a worker as a fork would see them."""

import textwrap

import h5py
import pytest

from tests.support.processes import run_python


def write_project(folder, **files):
    for name, text in files.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(text))


def test_a_script_without_a_guard_and_its_modules_are_as_a_fork_sees_them(tmp_path):
    write_project(
        tmp_path,
        config="SCALE = 1\nLATE = 0\nimport sqlite3\nCONNECTION = sqlite3.connect(':memory:')",
        data="""
            import enum, functools, config
            UNSAID, TABLE = object(), {}
            class Kind(enum.Enum):
                CAT = 1
            def helper():
                return "own"
            @functools.lru_cache
            def cached():
                return config.SCALE
            class Source:
                epoch, kind = 0, Kind.CAT
                def late(self):
                    from config import LATE
                    return LATE
                def __call__(self, said=UNSAID):
                    one = config.CONNECTION.execute("select 1").fetchone()[0]
                    yield (config.SCALE, self.epoch, TABLE, helper(), cached(), self.late(), one,
                           said is UNSAID, self.kind is Kind.CAT)
        """,
        train="""
            import os, pathlib, signal, stoker, config, data, importlib, pickle, dataclasses
            print("ran")
            source = stoker.supervise(data.Source())
            def check():
                data.cached.cache_clear()
                assert list(source) == list(data.Source()()), list(source)
            check()
            config.SCALE, config.LATE, data.Source.epoch, data.TABLE["a"] = 2, 3, 4, 5
            own_helper, data.helper = data.helper, lambda: "patched"
            check()
            data.helper = own_helper
            check()

            text = pathlib.Path("data.py").read_text()
            pathlib.Path("data.py").write_text("half an edit (")
            os.kill(source.stats()["workers"][0]["pid"], signal.SIGKILL)
            while not source.stats()["restarts"]:
                pass
            check()

            pathlib.Path("data.py").write_text(text.replace("return LATE", "return -LATE - 100"))
            importlib.reload(data)
            source._function = data.Source()
            check()

            @dataclasses.dataclass
            class Row:
                value: int
            stored = pickle.dumps(Row(1))
            rows = stoker.supervise(lambda: [Row(2), pickle.loads(stored)])
            assert list(rows) == [Row(2), Row(1)]
        """,
    )
    for start in ("import runpy; runpy.run_path('train.py', run_name='__main__')", "import train"):
        text = (tmp_path / "data.py").read_text()
        assert run_python(start, cwd=tmp_path) == "ran\n"
        (tmp_path / "data.py").write_text(text)


def test_settings_kept_in_any_usual_way_arrive(tmp_path):
    (tmp_path / "project").mkdir()
    write_project(
        tmp_path / "project",
        config="""
            import functools, sqlite3, types
            __hidden, train_size, late = {"value": 0}, 0, 0
            options = {"value": 0, "database": sqlite3.connect(":memory:")}
            class Once(type):
                made = {}
                def __call__(kind):
                    return kind.made.setdefault(kind, super().__call__())
            class Single(metaclass=Once):
                value = 0
                act = staticmethod(lambda: 0)
            @functools.cache
            def settings():
                return types.SimpleNamespace(value=0)
            def hidden():
                return __hidden
            def remembering(function):
                answers = {}
                return functools.wraps(function)(lambda key: answers.setdefault(key, function(key)))
            @remembering
            def recall(key):
                return late
            hidden.value = 0
            class Reopened:
                def __getstate__(self): return 1
                def __setstate__(self, _): self.value = late
        """,
        data="""
            from . import config as c
            def batches(reopened):
                if not hasattr(c.Single, "lazy"):
                    c.Single.lazy = c.late
                yield from (reopened.value, c.Single.lazy)
                from .config import late
                size = getattr(c, "%s_size" % "train")
                yield from (late, size, c.hidden()["value"], c.hidden.value, c.options["value"])
                yield from (c.Single().value, c.Single.act(), c.settings().value, c.recall(0))
        """,
    )
    script = """
        import stoker
        from project import config as c, data
        reopened = c.Reopened()
        source = stoker.supervise(lambda: data.batches(reopened))
        for value in (1, 2):
            c.late = c.train_size = c.hidden()["value"] = c.hidden.value = value
            c.options["value"] = c.Single().value = c.settings().value = value
            c.Single.act = staticmethod(lambda: value)
            assert list(source) == [value] * 11, list(source)
    """
    run_python(script, cwd=tmp_path)


def test_objects_that_were_never_meant_to_be_pickled_arrive(tmp_path):
    script = r"""
        import collections, enum, functools, os, tempfile, weakref
        import numpy as np, stoker
        class Wrapper:
            def __init__(self, inner): self.inner = inner
            def __getattr__(self, name): return getattr(self.inner, name)
        class Dotted(dict):
            def __init__(self, **keys):
                super().__init__(keys)
                self.__dict__ = self
            def __getattr__(self, name): return self[name]
        class Frozen:
            __slots__ = ("value",)
            def __new__(kind, value):
                object.__setattr__(made := super().__new__(kind), "value", value)
                return made
            def __setattr__(self, *_): raise AttributeError
        class Scaled(np.ndarray):
            def __array_finalize__(self, other): self.scale = getattr(other, "scale", 1)
        class Counts(collections.defaultdict): pass
        class Size(enum.Enum):
            SMALL = 1
            def __init__(self, value): self.side = 8 * value
        class Scratch:
            def __del__(self): os.remove("scratch")
        @functools.lru_cache
        def factorial(n): return n * factorial(n - 1) if n else 1

        open("scratch", "wb").write(b"a\r\nb")
        np.savez("a.npz", x=[4])
        wrapper, dotted, frozen, scratch = Wrapper("abc"), Dotted(a=2), Frozen(3), Scratch()
        scaled, counts, weak = np.ones(999).view(Scaled), Counts(int), weakref.proxy(wrapper)
        scaled.scale = counts.name = 5
        temporary, archive = tempfile.NamedTemporaryFile(), np.load("a.npz")
        numbers = memoryview(np.arange(1, 999, dtype="i4"))
        raw, translated = open("scratch", newline=""), open("scratch")

        def batches():
            dotted["b"] = dotted.a + turn
            yield from (wrapper.upper(), dotted.b, frozen.value, scaled[1:].scale, counts.name)
            yield from (weak.title(), Size.SMALL.side, factorial(4), archive["x"][0], bool(scratch))
            yield from (numbers[1], globals().get("tu" + "rn", -2) + 1)
            yield from (os.path.exists(temporary.name), os.path.exists("scratch"))
            yield from (file.seek(0) or file.read() for file in (raw, translated))

        source = stoker.supervise(batches)
        for turn in range(3):
            expected = list(batches())
            assert list(source) == expected and all(expected), list(source)
    """
    run_python(script, cwd=tmp_path)


def test_a_worker_imports_no_module_of_a_package_that_it_does_not_need(tmp_path):
    (tmp_path / "project").mkdir()
    data = "import sys\ndef batches(): yield 'h5py' in sys.modules"
    write_project(tmp_path / "project", __init__="", data=data, train="import h5py")
    script = """
        import stoker, project.data, project.train
        print(*stoker.supervise(project.data.batches))
    """
    assert run_python(script, cwd=tmp_path) == "False\n"


def test_importing_a_module_again_destroys_nothing_of_the_run(tmp_path):
    write_project(
        tmp_path,
        data="""
            import h5py, os, pathlib
            from shutil import rmtree
            rmtree("out", ignore_errors=True)
            os.makedirs("out")
            pathlib.Path("done").unlink(missing_ok=True)
            pathlib.Path("settings").write_text("default")
            with h5py.File("scores.h5", "w") as scores:
                scores["best"] = 0
            LOG = open("log", "w", buffering=1)
            def batches():
                LOG.write("worker\\n")
                yield 1
        """,
    )
    script = """
        import data, pathlib, stoker
        for name in ("out/model", "done", "settings"):
            pathlib.Path(name).write_text("kept")
        with data.h5py.File("scores.h5", "a") as scores:
            scores["best"][()] = 7
        print("consumer", file=data.LOG)
        assert list(stoker.supervise(data.batches)) == [1]
    """
    run_python(script, cwd=tmp_path)
    assert {(tmp_path / name).read_text() for name in ("out/model", "done", "settings")} == {"kept"}
    with h5py.File(tmp_path / "scores.h5") as scores:
        assert scores["best"][()] == 7
    assert (tmp_path / "log").read_text() == "consumer\nworker\n"


def test_no_kind_of_writer_in_an_import_changes_a_later_file(tmp_path):
    writers = {
        "torch": "torch.save(1, name); assert torch.load(name) == 1",
        "netcdf": "__import__('netCDF4').Dataset(name, 'w').close()",
        "tables": "__import__('tables').open_file(name, mode='w').close()",
        "tensors": "safetensors.numpy.save_file({'a': np.ones(1)}, name)",
        "mapped": "np.memmap(name, mode='w+', shape=3)[:] = 1",
        "updated": "Path(name).write_text('a'); open(name, 'r+b', 0).write(b'b')",
        "patched": "os.write(os.open(name, os.O_WRONLY | os.O_CREAT), b'a')",
        "cut": "Path(name).touch(); os.truncate(name, 0)",
        "replaced": "Path(name + '.new').write_text('a'); Path(name + '.new').replace(name)",
        "moved": "Path(name).touch(); shutil.move(name, 'old')",
        "copied": "shutil.copy(__file__, name)",
        "packed": "bz2.open(name, 'w').close()",
    }
    lines = [
        "import bz2, os, shutil, subprocess, tempfile, numpy as np, safetensors.numpy, torch",
        "from pathlib import Path",
        *(f"name = '{name}.out'; {line}" for name, line in writers.items()),
        "with tempfile.TemporaryDirectory(dir='.') as own: Path(own, 'a').write_text('a')",
        "assert subprocess.check_output('echo . 2>/dev/null', shell=True)",
        "def batches(): yield 1",
    ]
    write_project(tmp_path, data="\n".join(lines))
    script = f"""
        import data, pathlib, stoker
        for name in {list(writers)}:
            pathlib.Path(name + ".out").write_text("kept")
        assert list(stoker.supervise(data.batches)) == [1]
    """
    run_python(script, cwd=tmp_path)
    found = {path.stem: path.read_bytes() for path in tmp_path.glob("*.out*")}
    assert found == dict.fromkeys(writers, b"kept")
    assert not list(tmp_path.glob("tmp*"))


@pytest.mark.parametrize(
    "call", ["os.system('rm -f *.pt')", "subprocess.run(['rm', '-f', 'a.pt'])"]
)
def test_an_import_that_runs_a_command_on_a_file_of_the_run_is_refused(tmp_path, call):
    write_project(tmp_path, data=f"import os, subprocess\n{call}\ndef batches(): yield 1")
    script = """
        import data, pathlib, stoker
        pathlib.Path("a.pt").write_text("kept")
        try:
            list(stoker.supervise(data.batches))
        except stoker.SpecError as error:
            print(error)
    """
    assert "Move this step into your script" in run_python(script, cwd=tmp_path)
    assert (tmp_path / "a.pt").read_text() == "kept"


def test_hashes_of_text_are_the_consumers(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    write_project(tmp_path, data="def hashed(value): return hash(value)")
    script = r"""
        import dataclasses, enum, pathlib, data, numpy as np, stoker
        values = ["", "a", "cat", "\xe9", "\u732b\ud800", "\U0001f408", b"cat", np.str_("cat"), 1.5,
                  ("cat", (-1, None)), frozenset(["cat", "dog"])]
        kept = hash
        class Name(str):
            def __hash__(self):
                return data.hashed(str(self))
        def batches():
            assert Name("cat") in {"cat": 1}
            yield [(hash(value), data.hashed(value), kept(value)) for value in values]
        assert list(stoker.supervise(batches)) == list(batches())
        Frozen = dataclasses.make_dataclass("Frozen", ["name"], frozen=True)
        for value in (pathlib.Path("a"), Frozen("a"), enum.Enum("Kind", "A").A, Frozen(1)):
            try:
                assert list(stoker.supervise(lambda: iter([hash(value)]))) == [hash(value)]
            except stoker.SpecError as error:
                print("PYTHONHASHSEED" in str(error))
    """
    assert run_python(script, cwd=tmp_path) == "True\n" * 3


def test_a_view_that_was_cached_of_a_changed_array_is_never_read(tmp_path):
    script = """
        import numpy as np, stoker, sys
        array = np.ones(1 << 20)
        def batches():
            yield vars(sys).setdefault("cached", array[5:])[0]
        source = stoker.supervise(batches)
        for _ in range(6):
            print(int(*source), source.stats()["restarts"], end=" ")
            array += 1
    """
    assert run_python(script) == "1 0 2 0 3 0 4 0 5 0 6 0 "


def test_a_plug_in_that_only_the_script_imports_is_there(tmp_path):
    script = """
        import h5py, hdf5plugin, numpy as np, stoker
        with h5py.File("a.h5", "w") as file:
            file.create_dataset("x", data=np.arange(1000), **hdf5plugin.Zstd())
        def batches():
            print("from a worker")
            yield h5py.File("a.h5")["x"][7]
        print(*stoker.supervise(batches))
    """
    assert run_python(script, cwd=tmp_path) == "from a worker\n7\n"


def test_a_forked_consumer_keeps_its_batches_and_gets_workers_of_its_own():
    script = """
        import numpy as np, os, stoker
        source = stoker.supervise(lambda: (np.full(5000, n) for n in range(30)))
        held = next(iter(source))
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            os.read(reading, 1)
            print(held.max(), sum(batch[0] for batch in source), flush=True)
            os._exit(0)
        del held
        total = sum(batch[0] for batch in source)
        os.write(writing, b"x")
        os.waitpid(child, 0)
        print(total, sum(batch[0] for batch in source))
    """
    assert run_python(script).split() == ["0", "435", "435", "435"]
