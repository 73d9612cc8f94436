"""What is in a file, and how it would be read."""

from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING, Any

from stoker import _native
from stoker.keys import Fields, Files, PathLike, StreamKeys
from stoker.programs import program_path
from stoker.rows import request_for

if TYPE_CHECKING:
    from typing_extensions import Unpack


def inspect(
    files: Files,
    fields: Fields | None = None,
    *,
    socket: PathLike | None = None,
    **keys: Unpack[StreamKeys],
) -> dict[str, Any]:
    """The report of `stoker inspect --json`: `files` with their datasets, and the `plan`.

    Without `fields` it also has `keys` that open the files, or None: `Loader(**report["keys"])`.
    """
    request = request_for({"files": files, "fields": fields, **keys})
    report: dict[str, Any] = json.loads(
        _native.inspect(*request, os.getcwd(), socket, program_path("stokerd"))
    )
    return report
