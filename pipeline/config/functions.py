"""Users' own functions, named as `module:function` or `file.py:function`."""

import os
import re
import sys
from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import xxhash

from pipeline.errors import Refused, did_you_mean

_FUNCTION = re.compile(r"(?:.+\.py|[^\W\d][\w.]*):[^\W\d]\w*")


def is_function(name: str) -> bool:
    """Whether a name has the form of a user's function, as opposed to a built-in one."""
    return _FUNCTION.fullmatch(name) is not None


def function_name(name: str) -> str:
    """The part after the colon. A built-in name stays as it is."""
    return name.rpartition(":")[2]


def _allow_imports_from_the_working_folder() -> None:
    """`python -m pipeline` finds modules there, and the `admit` script should do the same."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
        PathFinder.invalidate_caches()


def _source_path(name: str) -> str | None:
    """The file that defines a function. None for a module that has no file, as in a notebook."""
    where = name.rpartition(":")[0]
    if where.endswith(".py"):
        path = os.path.abspath(os.path.expanduser(where))
        if not os.path.isfile(path):
            raise Refused(f"{name}: the file {where} does not exist. Check its path.")
        return path
    if where in sys.modules:
        return getattr(sys.modules[where], "__file__", None)
    _allow_imports_from_the_working_folder()
    try:
        found = find_spec(where)
    except ModuleNotFoundError:
        found = None
    if found is None:
        raise Refused(f"{name}: there is no module {where}. Install it, or name a file, as in my_file.py:my_function.")
    return found.origin if found.has_location else None


def source_digest(name: str) -> str:
    """A hash of the file that defines a function. The modules which that file imports are not part of it."""
    path = _source_path(name)
    return xxhash.xxh3_128_hexdigest(Path(path).read_bytes() if path else b"")


@lru_cache(maxsize=64)
def _run_file(path: str, source: bytes) -> ModuleType:
    """A file as a module. It runs once for each version of its source, and never from stale bytecode."""
    module = ModuleType(f"admit_user_code_{xxhash.xxh3_64_hexdigest(path.encode() + source)}")
    module.__file__ = path
    sys.modules[module.__name__] = module  # Dataclasses and pickle look their module up by name.
    if os.path.dirname(path) not in sys.path:  # As for a script, its neighbours can be imported.
        sys.path.append(os.path.dirname(path))
    exec(compile(source, path, "exec"), module.__dict__)
    return module


def load_function(name: str) -> Callable[[Any], Any]:
    """Import a user's function. Call it only for names that `Policy.refuse_unnamed_code` has let through."""
    where, _, attribute = name.rpartition(":")
    path = _source_path(name)
    try:
        module = _run_file(path, Path(path).read_bytes()) if path and where.endswith(".py") else import_module(where)
    except (Exception, SystemExit) as error:
        raise Refused(f"{name}: importing {where} raised {type(error).__name__}: {error}. Mend that file.") from error
    function: Callable[[Any], Any] | None = getattr(module, attribute, None)
    if not callable(function):
        hint = did_you_mean(attribute, vars(module)) or " Check its name."
        raise Refused(f"{name}: {where} has no function {attribute}.{hint}")
    return function
