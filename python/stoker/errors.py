"""What Stoker raises. Each message names the thing, the cause and the way out."""


class Error(Exception):
    """Any failure of Stoker's."""


class SpecError(Error, ValueError):
    """A wrong request."""


class DataError(Error):
    """A file that can't be read as asked."""


class StalledError(Error):
    """No progress for `give_up_after` seconds."""
