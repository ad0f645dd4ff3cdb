"""The generated CRDs: up to date, and able to stand in for KServe's."""

import gzip
import json

import pytest

from salver import manifests
from salver.kinds import RESOURCES
from salver.schemas.generated import generated_files

MERGING = ("x-kubernetes-list-map-keys", "x-kubernetes-map-type", "x-kubernetes-int-or-string", "default", "type")
LIMITS = ("enum", "minimum", "maximum", "minItems", "minLength", "maxLength")


def own_crd(kind):
    return manifests.load(f"crds/{kind.plural}.yaml")[0]


def test_generated_files_are_up_to_date():
    stale = [name for name, text in generated_files().items() if (manifests.root() / name).read_text() != text]
    assert not stale, "run `python -m salver.schemas`"


def differences(stock, ours, path):
    """Each way in which `ours` would refuse, drop or merge differently what `stock` accepts."""
    if ours is None:
        yield f"{path}: missing"
        return
    for keyword in MERGING:
        if stock.get(keyword) != ours.get(keyword):
            yield f"{path}: {keyword}"
    if stock.get("x-kubernetes-list-type", "atomic") != ours.get("x-kubernetes-list-type", "atomic"):
        yield f"{path}: list type"
    for keyword in LIMITS:
        if keyword in ours and ours[keyword] != stock.get(keyword):
            yield f"{path}: {keyword}"
    if extra := set(ours.get("required", ())) - set(stock.get("required", ())):
        yield f"{path}: requires {extra}"
    for name, field in stock.get("properties", {}).items():
        yield from differences(field, ours.get("properties", {}).get(name), f"{path}.{name}")
    for keyword in ("items", "additionalProperties"):
        if keyword in stock:
            yield from differences(stock[keyword], ours.get(keyword), f"{path}[]")


@pytest.mark.parametrize("kind", RESOURCES, ids=str)
def test_crd_can_replace_kserves(kind, shared):
    stock_crds = json.loads(gzip.decompress((shared / "conformance/stock/crds.json.gz").read_bytes()))
    [stock] = [crd["spec"] for crd in stock_crds if crd["metadata"]["name"] == str(kind)]
    ours = own_crd(kind)["spec"]
    [stock_version], [our_version] = stock["versions"], ours["versions"]

    assert (ours["names"], ours["scope"]) == (stock["names"], stock["scope"])
    columns = stock_version.get("additionalPrinterColumns", [])
    assert [column for column in our_version.get("additionalPrinterColumns", []) if column in columns] == columns
    assert our_version.get("subresources", {}) == stock_version.get("subresources", {})
    found = differences(stock_version["schema"]["openAPIV3Schema"], our_version["schema"]["openAPIV3Schema"], "")
    assert list(found) == []
