"""Write the CRDs and JSON Schemas into `manifests`."""

from salver import manifests
from salver.schemas.generated import generated_files

if __name__ == "__main__":
    for name, text in generated_files().items():
        path = manifests.root() / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
