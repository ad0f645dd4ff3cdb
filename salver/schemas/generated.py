"""Every generated file."""

from salver.kinds import RESOURCES
from salver.schemas.crd import crd_text
from salver.schemas.json_schema import json_schema_text


def generated_files() -> dict[str, str]:
    """The text of each file, by its path below `manifests`."""
    files = {}
    for kind, record in RESOURCES.items():
        files[f"crds/{kind.plural}.yaml"] = crd_text(kind, record.type)
        files[f"schemas/{kind.name.lower()}.json"] = json_schema_text(kind, record.type)
    return files
