"""What Stoker raises. Each message names the thing, the cause and the way out."""

from stoker import _native


def printable(text: str) -> str:
    """Escapes control characters, so that a name in a file can't drive the terminal."""
    return _native.printable(text.encode(errors="backslashreplace"))


class Error(Exception):
    """Any failure of Stoker's."""

    def __init__(self, *message: object) -> None:
        super().__init__(*(printable(part) if isinstance(part, str) else part for part in message))


class SpecError(Error, ValueError):
    """A wrong request."""


class DataError(Error):
    """A file that can't be read as asked."""


class StalledError(Error):
    """No progress for `give_up_after` seconds."""
