"""A model's own Python modules, kept apart from the server's and from those of every other model.

`features.py` becomes the module `_salver_model_7.features`, so nothing is added to `sys.path` and no name is ever taken
in `sys.modules`. The model's code runs with an `__import__` of its own, which adds the prefix. That holds on any thread
and at any time, so it also serves an import inside `predict`.
"""

import builtins
import importlib
import importlib.util
import itertools
import os
import re
import sys
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from serving.pod.server.formats import FORMATS, LoadError, summary

LIBRARIES = frozenset({"numpy", "scipy", "pandas", "joblib", "cloudpickle", "skops"}) | {
    format_.module for format_ in FORMATS.values()
}
"""A file of such a name beside a model is the script that trained it, and never stands for the library."""
_MAX_FOLDERS = 1000
_PREFIX = "_salver_model_"
_numbers = itertools.count(1)
_changing_finders = threading.RLock()  # The garbage collector may release a model at any moment.


@dataclass(frozen=True)
class _Source:
    path: Path | None
    """None for a folder without `__init__.py`."""
    code: bytes = b""
    folder: Path | None = None
    """Set for a package."""


class OwnModules:
    """The finder and loader of one model's modules, which are looked for in `roots`, in that order."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self._roots = roots
        self._package = f"{_PREFIX}{next(_numbers)}"
        self._sources: dict[str, _Source] = {}
        self._builtins: dict[str, Any] = {}
        self._importlib = ModuleType("importlib")
        self._has: dict[str, bool] = {}

    def has(self, module: str) -> bool:
        """Whether `import module` in the model's code means one of its own."""
        top = module.partition(".")[0]
        if top not in self._has:
            self._has[top] = self._is_own(top)
        return self._has[top]

    def home_of(self, module: str, name: str) -> str:
        """The module to import for a class or function that a saved object refers to."""
        if not self.has(module):
            return module
        if module.partition(".")[0] in sys.stdlib_module_names:
            # A library's objects refer to the standard `random` or `types`, whatever lies beside the model.
            with suppress(ImportError):
                if hasattr(importlib.import_module(module), name.partition(".")[0]):
                    return module
        self._install()
        return f"{self._package}.{module}"

    def import_module(self, name: str, package: str | None = None) -> ModuleType:
        if self.has(name):
            self._install()
            name = f"{self._package}.{name}"
        return importlib.import_module(name, package)

    def builtins(self) -> dict[str, Any]:
        """The `__builtins__` under which code sees these modules."""
        self._install()
        return self._builtins

    def release(self) -> None:
        if self not in sys.meta_path:
            return
        with _changing_finders:
            # A new list, since another thread may be in the middle of the old one.
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
        for name in list(sys.modules):
            if name.partition(".")[0] == self._package:
                sys.modules.pop(name, None)
        self._sources = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, own_name = name.partition(".")
        if package != self._package:
            return None
        if (source := self._sources.get(own_name)) is None:
            # Or Python's own finder would go on to the disk, and write __pycache__ there.
            raise ModuleNotFoundError(f"No module named {own_name!r}", name=name)
        spec = ModuleSpec(name, self, origin=source.path and str(source.path))  # type: ignore[arg-type]
        spec.has_location = source.path is not None
        spec.submodule_search_locations = [str(source.folder)] if source.folder else None
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        source = self._sources[module.__name__.partition(".")[2]]
        vars(module)["__builtins__"] = self._builtins
        exec(compile(source.code, str(source.path), "exec", dont_inherit=True), vars(module))

    def _is_own(self, top: str) -> bool:
        if not top.isidentifier() or top in LIBRARIES or top in sys.builtin_module_names:
            return False
        if self._builtins:
            if (source := self._sources.get(top)) is None:
                return False
            is_plain_folder = source.path is None
        else:
            is_plain_folder = not any(
                (root / f"{top}.py").is_file() or (root / top / "__init__.py").is_file() for root in self._roots
            )
            if is_plain_folder and not any((root / top).is_dir() for root in self._roots):
                return False
        # As on sys.path, a folder without __init__.py gives way to an installed module.
        return not is_plain_folder or not _is_installed(top)

    def _install(self) -> None:
        if self._builtins:
            return
        # Read now, so that a late import gets this version's code although the folder has been replaced.
        self._sources = _read_sources(self._roots)
        self._builtins = vars(builtins) | {"__import__": self._import}
        vars(self._importlib).update(vars(importlib), import_module=self.import_module)
        vars(self._importlib)["__getattr__"] = lambda name: getattr(importlib, name)
        if self._sources:
            sys.modules[self._package] = importlib.util.module_from_spec(
                ModuleSpec(self._package, None, is_package=True)
            )
            with _changing_finders:
                sys.meta_path = [self, *sys.meta_path]

    def _import(
        self, name: str, scope: Any = None, local: Any = None, fromlist: Any = (), level: int = 0, **named: Any
    ) -> ModuleType:
        scope = named.get("globals", scope)
        if level == 0 and self.has(name):
            module = builtins.__import__(f"{self._package}.{name}", scope, local, fromlist)
            return module if fromlist else sys.modules[f"{self._package}.{name.partition('.')[0]}"]
        if level and scope and self.has(package := scope.get("__package__") or ""):
            # A function that cloudpickle saved by value has the package name that it had in training.
            scope = {"__package__": f"{self._package}.{package}"}
        module = builtins.__import__(name, scope, local, fromlist, level)
        return self._importlib if module is importlib else module


def without_prefix(text: str) -> str:
    """A message with the modules named as their author knows them."""
    return re.sub(rf"{_PREFIX}\d+\.", "", text)


def saved_from_main(path: Path, name: str) -> LoadError:
    return LoadError(
        f"{path.name} refers to {name}, which was defined in the training script or notebook (__main__) and is not in "
        f"the file. Move {name} to a module, import it from there, save the model again and put the module beside it. "
        "Or save the model with cloudpickle, which includes the code."
    )


def missing_module(path: Path, error: BaseException) -> LoadError | None:
    """The cause and the fix, if loading failed for want of a whole library or of the model's own module."""
    if not isinstance(error, ModuleNotFoundError) or not error.name:
        return None
    name = without_prefix(error.name)
    if name == error.name and "." in name:
        return None  # The library is there, in another version.
    extras = {format_.module: format_.name for format_ in FORMATS.values()}
    if name in LIBRARIES:
        return LoadError(
            f"{path.name} needs {name}, which is not installed. Install salver[{extras.get(name, 'sklearn')}]."
        )
    return LoadError(
        f"{path.name} needs the module {name} ({without_prefix(summary(error))}). If it is your own code, put it "
        "beside the model or in code/. If it is a library, serve the model from an image that has it."
    )


def _is_installed(top: str) -> bool:
    if top in sys.modules:
        return True
    spec = importlib.util.find_spec(top)
    return spec is not None and spec.origin is not None


def _read_sources(roots: Sequence[Path]) -> dict[str, _Source]:
    sources: dict[str, _Source] = {}
    for root in roots:
        found = _sources_under(root)
        taken = {name for name, source in sources.items() if "." not in name and source.path}
        sources |= {
            name: source
            for name, source in found.items()
            if name.partition(".")[0] not in taken and not (name in sources and sources[name].path)
        }
    return sources


def _sources_under(root: Path) -> dict[str, _Source]:
    sources: dict[str, _Source] = {}
    waiting = deque([("", root)])
    for _ in range(_MAX_FOLDERS):
        if not waiting:
            break
        prefix, folder = waiting.popleft()
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                stem, path = entry.name.removesuffix(".py"), Path(entry.path)
                if not stem.isidentifier() or stem.startswith("__"):
                    continue
                with suppress(OSError):
                    if source := _source_at(path, sources.get(prefix + stem)):
                        sources[prefix + stem] = source
                        if source.folder and not _leads_back(path):
                            waiting.append((f"{prefix}{stem}.", path))
    return sources


def _source_at(path: Path, namesake: _Source | None) -> _Source | None:
    """As in Python, a package comes before a module of its name, and that before a plain folder."""
    if path.suffix:
        is_hidden = namesake and namesake.folder and namesake.path
        return _Source(path, path.read_bytes()) if path.is_file() and not is_hidden else None
    if (init := path / "__init__.py").is_file():
        return _Source(init, init.read_bytes(), path)
    return _Source(None, folder=path) if path.is_dir() and not namesake else None


def _leads_back(path: Path) -> bool:
    return path.is_symlink() and path.parent.resolve().is_relative_to(path.resolve())
