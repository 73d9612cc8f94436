"""Requests and replies, as the parts of a parcel."""

from __future__ import annotations

import contextlib
import io
import pickle
import traceback
from collections.abc import Sequence
from types import FunctionType
from typing import Any, NamedTuple

import cloudpickle

from stoker.errors import Error, printable
from stoker.hosted import arrays

_LEAST_BYTES_BESIDE = 4096  # less is quicker inside the pickle, and holds no buffer


class Request(NamedTuple):
    snapshot: tuple[int, int]  # the offset and size of its index
    copy: int  # loops with the same number share the worker's copy; below 0, it ends with its loop
    loop: int
    live_loops: tuple[int, ...]
    newest_loop: int
    start: bytes
    argument: bytes


class Codec:
    """For batches and what asks for them.

    Code that was copied to a worker is named by its number there, so that a batch's classes are the
    user's own again.
    """

    def __init__(self, copied_code: Sequence[Any] = ()) -> None:
        self._copied_code = copied_code
        self._numbers = {id(code): number for number, code in enumerate(copied_code)}

    def encode(self, value: Any) -> list[Any]:
        file, beside = io.BytesIO(), list[Any]()

        def is_kept_inside(buffer: pickle.PickleBuffer) -> bool:
            if (memory := buffer.raw()).nbytes < _LEAST_BYTES_BESIDE:
                return True
            beside.append(memory)
            return False

        pickler = _Pickler(file, protocol=5, buffer_callback=is_kept_inside)
        pickler.numbers = self._numbers
        pickler.dump(value)
        return [file.getvalue(), *beside]

    def decode(self, head: bytes, beside: Sequence[Any] = ()) -> Any:
        unpickler = _Unpickler(io.BytesIO(head), buffers=beside)
        unpickler.copied_code = self._copied_code
        return unpickler.load()


def _copied(number: int) -> Any:
    raise NotImplementedError("the unpickler has its own")


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    numbers: dict[int, int]

    def reducer_override(self, value: Any) -> Any:
        if arrays.is_plain_array(value):
            return arrays.reduce_compactly(value)
        if not issubclass(type(value), type | FunctionType):
            return arrays.reduce_tensor(value) or NotImplemented
        if id(value) in self.numbers:
            return _copied, (self.numbers[id(value)],)
        return NotImplemented if value.__module__ in _OURS else super().reducer_override(value)


_OURS = {__name__, arrays.__name__, "stoker.hosted.task", "numpy"}  # known to be importable


class _Unpickler(pickle.Unpickler):
    copied_code: Sequence[Any]

    def find_class(self, module: str, name: str) -> Any:
        if name == _copied.__name__ and module == __name__:
            return self.copied_code.__getitem__
        return super().find_class(module, name)


class Failure(NamedTuple):
    """An exception in a worker."""

    kind: type[BaseException]
    text: str

    @classmethod
    def of(cls, error: BaseException, where: str) -> Failure:
        frames = error.__traceback__
        while frames and frames.tb_next and _is_ours(frames.tb_frame.f_globals):
            frames = frames.tb_next
        lines = "".join(traceback.format_exception(type(error), error, frames))
        summary = traceback.format_exception_only(type(error), error)[-1].strip()
        heading = f"{summary}\nIt was raised {where}, in a worker:\n"
        return cls(type(error), heading.removeprefix(f"{type(error).__name__}: ") + lines)

    def error(self) -> BaseException:
        """Of the same class, unless that would end the loop or the program."""
        text = printable_lines(self.text)
        if issubclass(self.kind, Exception) and not issubclass(self.kind, StopIteration):
            with contextlib.suppress(Exception):
                error = self.kind(text)
                error.args = (_Verbatim(text),)
                if text in str(error):
                    return error
            with contextlib.suppress(Exception):  # its arguments are not a message
                return _stand_in_for(self.kind, text)
        return _stand_in_for(_CodeError, text)


class _CodeError(Error, RuntimeError):
    pass


def _stand_in_for(kind: Any, text: str) -> BaseException:
    members = {"__str__": lambda _: text, "__init__": lambda _: None, "__module__": kind.__module__}
    error: BaseException = type(kind.__name__.lstrip("_"), (kind,), members)()
    return error


class _Verbatim(str):
    """KeyError shows the repr of its message."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def _is_ours(namespace: dict[str, Any]) -> bool:
    return str(namespace.get("__name__")).startswith("stoker.")


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.rstrip().split("\n")))
