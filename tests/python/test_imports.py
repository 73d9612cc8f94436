"""The package's modules form layers."""

import ast
import graphlib
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "python" / "stoker"


def names_imported_by(source):
    """Also those inside functions, and those that only a type checker follows."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = ".".join(filter(None, ["stoker" * bool(node.level), node.module]))
            yield from (f"{origin}.{alias.name}" for alias in node.names)


def lowest_first(sources):
    """Raises a CycleError that lists the modules of a circle."""

    def module_with(name):
        parts = name.split(".")[1:]
        names = (".".join(parts[:count]) for count in (2, 1))
        return next((each for each in names if each in sources), "__init__")

    imports = {
        module: {
            module_with(name) for name in names_imported_by(text) if name.split(".")[0] == "stoker"
        }
        for module, text in sources.items()
    }
    return list(graphlib.TopologicalSorter(imports).static_order())


def test_no_modules_import_each_other_in_a_circle():
    paths = [*PACKAGE.rglob("*.py"), *PACKAGE.glob("*.pyi")]
    names = (".".join(path.relative_to(PACKAGE).with_suffix("").parts) for path in paths)
    order = lowest_first({name: path.read_text() for name, path in zip(names, paths, strict=True)})
    assert order.index("hosted.snapshot") < order.index("hosted.crew") < order.index("reader")
    for adapter in ("keras_dataset", "torch_loader"):
        assert order.index("reader") < order.index(adapter) < order.index("loader")


@pytest.mark.parametrize(
    "way_back",
    [
        "def f():\n    from stoker.upper import X",
        "if TYPE_CHECKING:\n    import stoker.upper",
        "from . import upper",
        "from stoker import Loader",
    ],
)
def test_a_hidden_circle_is_found(way_back):
    sources = {"__init__": "from stoker.upper import Loader", "upper": "from stoker import lower"}
    assert lowest_first({**sources, "lower": "import os"}) == ["lower", "upper", "__init__"]
    with pytest.raises(graphlib.CycleError):
        lowest_first({**sources, "lower": way_back})
