"""docs/reference/flags.md, made from the declarations that the programs themselves parse.

To bring it up to date: `python -m salver.reference > docs/reference/flags.md`
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, get_args, get_origin

from configmap.config import Config
from configmap.decoding import CONFIG_MAP_NAME, Section
from graph.router.options import Options as RouterOptions
from salver.manager import config_file
from salver.manager.frameworks import FRAMEWORKS
from salver.manager.gates import GATES
from salver.manager.options import Options as ManagerOptions
from salver.manager.settings import ENVIRONMENT
from serving import flags
from serving.pod.agent.options import Options as AgentOptions
from serving.scale_to_zero.activator.options import Options as ActivatorOptions

_PROGRAMS = {"manager": ManagerOptions, "agent": AgentOptions, "router": RouterOptions, "activator": ActivatorOptions}
_TYPE_NAMES = {str: "text", bool: "boolean", int: "integer", tuple: "list", dict: "map"}

_INTRODUCTION = """\
# Reference: flags and configuration

`python -m salver.reference > docs/reference/flags.md` generates this page. Each program also has `--help`.

A flag takes one or two dashes, and `=value` or a separate value. A boolean flag alone means true. Durations are written
as in Go (`500ms`, `1h30m`), addresses as `host:port` or `:port`, and lists with commas.

Where no flag names a host, a program listens on `$SALVER_BIND_ADDRESS`, or without it on every interface."""


def render() -> str:
    return "\n\n".join([_INTRODUCTION, *_flags(), *_manager_settings(), *_config_map()]) + "\n"


def _flags() -> Iterator[str]:
    for name, options in _PROGRAMS.items():
        yield f"## `salver {name}`"
        rows = ((_code(f"--{row.name}"), row.value.name, _code(row.default), row.help) for row in flags.table(options))
        yield _table(("Flag", "Type", "Default", "Meaning"), rows)


def _manager_settings() -> Iterator[str]:
    yield "## The manager's environment"
    yield _table(("Variable", "Meaning"), ((_code(name), meaning) for name, meaning in ENVIRONMENT.items()))

    yield "## The manager's configuration file"
    yield f"One YAML document with `apiVersion: {config_file.API_VERSION}` and `kind: {config_file.KIND}`."
    rows = (
        (_code(str(field.alias)), str(field.title), field.description or f"As `--{option.replace('_', '-')}`.")
        for option, field in config_file.ConfigFile.model_fields.items()
    )
    yield _table(("Key", "Type", "Meaning"), rows)
    yield f"The names for `integrations.frameworks` are {', '.join(map(_code, FRAMEWORKS))}."

    yield "## Feature gates"
    gates = (
        (_code(name), gate.stage, _code(json.dumps(gate.default)), ", ".join(map(_code, gate.requires)), gate.help)
        for name, gate in GATES.items()
    )
    yield _table(("Gate", "Stage", "Default", "Needs", "Meaning"), gates)


def _config_map() -> Iterator[str]:
    yield f"## The `{CONFIG_MAP_NAME}` ConfigMap"
    yield (
        "Each key holds one JSON document, whose field names match in any case. The default applies when a field is\n"
        "absent or empty; an install sets some of them otherwise. [Configuration](configuration.md) explains them."
    )
    for key in vars(Config).values():
        if section := getattr(key, "section", None):
            yield f"### `{key.name}`"
            yield _table(("Field", "Type", "Default"), _fields(section))


def _fields(section: type[Section], prefix: str = "") -> Iterator[tuple[str, str, str]]:
    for field in section.model_fields.values():
        path, annotation = f"{prefix}{field.alias}", field.annotation
        if type(None) in get_args(annotation):
            annotation = get_args(annotation)[0]
        if get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, Section):
            yield from _fields(annotation, f"{path}.")
            continue
        default = field.get_default(call_default_factory=True, validated_data={})
        text = default if isinstance(default, str) else "" if default in (None, (), {}) else json.dumps(default)
        yield _code(path), _type_name(annotation), _code(text)


def _type_name(annotation: Any) -> str:
    if get_origin(annotation) is Literal:
        return ", ".join(_code(choice) for choice in get_args(annotation) if choice)
    return _TYPE_NAMES.get(get_origin(annotation) or annotation, "text")


def _code(text: str) -> str:
    return f"`{text}`" if text else ""


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


if __name__ == "__main__":
    print(render(), end="")
