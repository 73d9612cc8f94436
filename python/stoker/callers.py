"""What the call stack says. Frameworks don't tell a source of batches what they want it for."""

from __future__ import annotations

import dis
import functools
import inspect
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import TypeAlias

Line: TypeAlias = tuple[CodeType, int]

_LIGHTNING_PREDICTION = (
    "lightning.pytorch.loops.prediction_loop",
    "pytorch_lightning.loops.prediction_loop",
)


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def callers() -> Iterator[FrameType]:
    """The frames outside this package, the innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        if not module_of(frame).startswith("stoker."):
            yield frame
        frame = frame.f_back


def is_called_from(module: str) -> bool:
    return any(module_of(frame) == module for frame in callers())


def keras_call() -> FrameType | None:
    """The innermost `fit`, `evaluate` or `predict`."""
    for frame in callers():
        is_keras = module_of(frame).startswith("keras.")
        if is_keras and frame.f_code.co_name in ("fit", "evaluate", "predict"):
            return frame
    return None


def is_for_prediction() -> bool:
    call = keras_call()
    if call is not None:
        return call.f_code.co_name == "predict"
    return any(module_of(frame) in _LIGHTNING_PREDICTION for frame in callers())


def calling_lines() -> tuple[Line, ...]:
    """The line that asks for a batch, and if that is in a generator, those that drive it."""
    lines = []
    for frame in callers():
        if module_of(frame).startswith("torch."):  # a DataLoader may stand between
            continue
        lines.append((frame.f_code, frame.f_lineno))
        if not frame.f_code.co_flags & inspect.CO_GENERATOR:
            break
    return tuple(lines)


def names_on(lines: Iterable[Line]) -> frozenset[str]:
    """Only these tell `next(iter(loader))` from a loop that is stopped after one batch."""
    return frozenset(name for line in lines for name in _names_on_line(*line))


@functools.lru_cache(maxsize=64)
def _names_on_line(code: CodeType, line: int) -> frozenset[str]:
    spans = [range(start, end) for start, end, number in code.co_lines() if number == line]
    return frozenset(
        instruction.argval.strip("_")
        for instruction in dis.get_instructions(code)
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_ATTR", "LOAD_METHOD")
        and any(instruction.offset in span for span in spans)
    )
