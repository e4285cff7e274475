"""The plug-ins lean on private parts of TRL and verl. These checks refuse a version in which one has changed."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version

from pipeline.errors import Refused


def _remedy(library: str) -> str:
    return f"To install a version that the plug-in works with, run this in Admit's checkout: pip install '.[{library}]'"


def _changed(library: str, hook: str) -> Refused:
    return Refused(f"Admit's plug-in needs {hook}, which {library} {version(library)} lacks. {_remedy(library)}")


@contextmanager
def importing(library: str) -> Iterator[None]:
    """Add the remedy to the error of an import that fails within the block."""
    try:
        yield
    except ImportError as error:
        raise ImportError(f"Admit's {library} plug-in can't be loaded: {error}. {_remedy(library)}") from error


def require_methods(library: str, owner: type, methods: Mapping[str, Sequence[str]]) -> None:
    """Refuse unless `owner` has each method, with exactly these parameters after `self`."""
    for name, expected in methods.items():
        method = getattr(owner, name, None)
        if not callable(method) or list(inspect.signature(method).parameters)[1:] != list(expected):
            raise _changed(library, f"{owner.__name__}.{name}({', '.join(expected)})")


def require_attributes(library: str, owner: object, names: Iterable[str]) -> None:
    """Refuse unless `owner` has each attribute."""
    for name in names:
        if not hasattr(owner, name):
            raise _changed(library, f"the trainer's attribute {name}")
