"""skops files, which name the classes and functions that they need and hold no code."""

import importlib
import io
import json
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from serving.pod.server.files.mistakes import cut_off
from serving.pod.server.files.modules import OwnModules, missing_module, saved_from_main, without_prefix
from serving.pod.server.files.versions import version_note
from serving.pod.server.formats import SKLEARN, LoadError, import_library, summary

SCHEMA = "schema.json"
_LIBRARIES = ("sklearn.", "xgboost.", "lightgbm.", "numpy.", "scipy.", "pandas.")
# What reads files, fetches or compiles.
_EXCEPT = (
    *("sklearn.datasets.", "sklearn.externals.", "xgboost.dask.", "xgboost.spark.", "lightgbm.dask."),
    *("numpy.lib.", "numpy.f2py.", "numpy.distutils.", "numpy.ctypeslib.", "numpy.testing.", "numpy.memmap."),
    *("scipy.io.", "scipy.datasets.", "pandas.io.", "pandas.core.computation."),
)
# A function is called with a request's data, so pandas.read_pickle or numpy.load would run a caller's code.
_FUNCTIONS_OF = ("sklearn.metrics.", "sklearn.feature_selection.", "sklearn.preprocessing.", "scipy.special.")
_PLAIN = {
    "builtins": "bool bytearray bytes complex dict float frozenset int list object range set slice str tuple",
    "collections": "Counter OrderedDict defaultdict deque",
    "datetime": "date datetime time timedelta timezone",
    "functools": "partial",
    "numpy": "array asarray average clip max mean median min nan_to_num ravel reshape round squeeze std sum var",
}


def read_skops(path: Path, modules: OwnModules, also_trusted: Collection[str] = ()) -> tuple[Any, str]:
    """The object, and the note on versions."""
    installed, note = import_library(SKLEARN), ""
    try:
        with zipfile.ZipFile(path) as archive:
            schema = json.loads(archive.read(SCHEMA))
            nodes = list(_nodes(schema))
            note = version_note(SKLEARN, _saved_version(nodes))
            uses_own = any(modules.has(node["__module__"]) for node in nodes)
            trusted = _trust(path, nodes, modules, also_trusted)
            source = _with_schema(archive, schema) if uses_own else path
        return importlib.import_module("skops.io").load(source, trusted=trusted), note
    except LoadError:
        raise
    except zipfile.BadZipFile as error:
        with path.open("rb") as file:
            is_zip = file.read(2) == b"PK"
        raise LoadError(
            cut_off(path) if is_zip else f"{path.name} is not a skops file. Save it with skops.io.dump."
        ) from error
    except (Exception, SystemExit) as error:  # The model's own modules can raise anything.
        cause = without_prefix(summary(error))
        if type(error).__name__ == "UntrustedTypesFoundException":
            note = (
                "Only the types of the model libraries and of the model's own modules are trusted. Wrap the others in "
                "a module beside the model, or list them in MLflow's skops_trusted_types."
            )
        message = f"{SKLEARN.library} {installed} cannot read {path.name}: {cause}. {note}"
        raise missing_module(path, error) or LoadError(message.rstrip()) from error


def _nodes(schema: Any) -> Iterator[dict[str, Any]]:
    waiting = [schema]
    while waiting:
        if isinstance(value := waiting.pop(), list):
            waiting += value
        elif isinstance(value, dict):
            if isinstance(value.get("__module__"), str) and isinstance(value.get("__class__"), str):
                yield value
            waiting += value.values()


def _saved_version(nodes: list[dict[str, Any]]) -> str | None:
    for node in nodes:
        if isinstance(content := node.get("content"), dict) and (version := content.get("_sklearn_version")):
            return str(json.loads(version["content"]))
    return None


def _trust(path: Path, nodes: list[dict[str, Any]], modules: OwnModules, also: Collection[str]) -> list[str]:
    """The names that skops may load. Points the nodes of the model's own types at its modules."""
    trusted, verdicts = set(also), dict[tuple[str, str], bool]()
    for node in nodes:
        module, name = node["__module__"], node["__class__"]
        if module == "__main__":
            raise saved_from_main(path, name)
        node["__module__"] = home = modules.home_of(module, name)
        if (module, name) not in verdicts:
            verdicts[module, name] = home != module or _is_trusted(module, name)
        if verdicts[module, name]:
            trusted.add(f"{home}.{name}")
    for node in nodes:
        if node.get("__loader__") == "MethodNode":
            owner, method = node["content"]["obj"], node["content"]["func"]
            if owner["__module__"].startswith("sklearn.") or without_prefix(owner["__module__"]) != owner["__module__"]:
                trusted |= {f"{owner['__module__']}.{owner['__class__']}.{method}", "builtins.method"}
    return sorted(trusted)


def _is_trusted(module: str, name: str) -> bool:
    if name in _PLAIN.get(module, "").split():
        return True
    if not _is_in_library(module, name) or ".__" in module or ".tests" in module:
        return False
    found = getattr(importlib.import_module(module), name, None)
    if found is None:
        return False
    # A library's module also holds whatever it has imported, so the name alone says nothing.
    home = str(getattr(found, "__module__", ""))
    return _is_in_library(home, name) and (isinstance(found, type) or f"{home}.".startswith(_FUNCTIONS_OF))


def _is_in_library(module: str, name: str) -> bool:
    return f"{module}.".startswith(_LIBRARIES) and not f"{module}.{name}.".startswith(_EXCEPT)


def _with_schema(archive: zipfile.ZipFile, schema: Any) -> io.BytesIO:
    """skops imports by the names in the file, and has no hook for it."""
    copy = io.BytesIO()
    with zipfile.ZipFile(copy, "w") as written:
        for name in archive.namelist():
            written.writestr(name, json.dumps(schema) if name == SCHEMA else archive.read(name))
    return copy
