"""Imports point one way, and every package ships."""

import ast
import tomllib

from tests.support import ROOT

PACKAGE = ROOT / "pipeline"
# A layer may import only those after it.
LAYERS = [
    "cli",
    "web",
    "integrations",
    "live",
    "trainers",
    "analysis",
    "runs",
    "stages",
    "sources",
    "conversations",
    "config",
    "engines",
    "storage",
    "values",
    "wording",
    "vocabulary",
    "forks",
    "errors",
]


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        yield from (name.split(".")[1] for name in names if name.startswith("pipeline."))


def test_imports_point_one_way():
    upward = []
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py", PACKAGE / "__main__.py"}:
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        allowed = {"__version__", *LAYERS[LAYERS.index(own) :]}
        upward += [(str(path), other) for other in imported_layers(path) if other not in allowed]
    assert upward == []


def test_every_package_ships():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    packages = {".".join(path.parent.relative_to(ROOT).parts) for path in PACKAGE.rglob("__init__.py")}
    assert packages - set(listed) == set()
