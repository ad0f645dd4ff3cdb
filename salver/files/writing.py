"""YAML that kubectl reads back as the same objects."""

from collections.abc import Iterable
from io import StringIO
from typing import Any

from ruamel.yaml.cyaml import CSafeDumper
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.resolver import VersionedResolver

from serving.yaml.scalars import resolve


class _Dumper(CSafeDumper):
    # The C emitter would otherwise follow YAML 1.2, or open each document with a %YAML line.
    use_version = (1, 1)
    yaml_implicit_resolvers = VersionedResolver(use_version).versioned_resolver

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> ScalarNode:
    # kubectl takes more for numbers than the library does, such as `09` and `0X1F`.
    try:
        needs_quotes = resolve(text) != text
    except ValueError:
        needs_quotes = True
    style = '"' if needs_quotes else "|" if "\n" in text else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", str(text), style)


_Dumper.add_multi_representer(str, _represent_text)
_Dumper.add_representer(str, _represent_text)


def to_yaml(objects: Iterable[Any], *, sort_keys: bool = False) -> str:
    dumper = _Dumper(text := StringIO(), default_flow_style=False, allow_unicode=True, width=1 << 20)
    dumper.sort_base_mapping_type_on_output = sort_keys
    dumper.open()
    for obj in objects:
        dumper.represent(obj)
    dumper.close()
    return text.getvalue()
