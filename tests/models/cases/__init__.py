"""Models that the trainer and Keras must train alike. Each file here has a table, `CASES`."""

import importlib
import pkgutil


def all_cases():
    """By "FILE-CASE"."""
    return {
        f"{topic.name}-{name}": make
        for topic in pkgutil.iter_modules(__path__)
        for name, make in importlib.import_module(f"{__name__}.{topic.name}").CASES.items()
    }
