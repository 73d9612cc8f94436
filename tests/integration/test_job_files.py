"""Job files as people save them."""

import os

import numpy as np
import pytest

from tests.support.files import write
from tests.support.processes import run_stoker


def bench(directory, text, encoding="utf-8"):
    (directory / "my job.json").write_bytes(text.encode(encoding))
    environment = {**os.environ, "HOME": str(directory)}
    return run_stoker("bench", directory / "my job.json", "--epochs", 1, env=environment)


def test_ordinary_habits_just_work(tmp_path):
    (tmp_path / "données [1,] 📁").mkdir()
    write(
        tmp_path / "données [1,] 📁" / "a b.h5",
        {"température": np.arange(300), "y": np.arange(300)},
    )
    text = """\ufeff{
        // A comment.
        "train": {"files": ["~/données [1,] 📁/a b.h5", "données [1,] 📁/a b.h5"], /* another */
                  "fields": ["/température", "y",], "batch_size": 128.0, "memory": "2 GiB"}, // "end
    }"""
    result = bench(tmp_path, text.replace("\n", "\r\n"))
    assert "600 samples in batches of 128" in result.stdout, result.stderr


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_another_encoding_is_refused_with_the_name_of_the_right_one(tmp_path, encoding):
    result = bench(tmp_path, '{"train": {"files": "données.h5"}}', encoding)
    assert (result.returncode, "UTF-8" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"train": {\n  "files": "a.h5",,\n}}', "line 2, column 19"),
        ('{"train": {"files": [,]}}', "line 1, column 22"),
        (r'{"train": {"files": "a.h5\u0000.txt"}}', "without a NUL"),
        ('{"train": {"files": "a.h5", "files": "b.h5"}}', '"files" is given twice'),
        ("", "is empty"),
        ("[]", "must be an object"),
    ],
)
def test_a_broken_job_file_says_where(tmp_path, text, words):
    result = bench(tmp_path, text)
    assert words in result.stderr
    assert result.returncode == 2
