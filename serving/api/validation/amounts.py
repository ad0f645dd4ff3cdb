"""Rules for amounts of CPU, memory and devices. KServe admits any, and the pods then never start."""

from collections.abc import Iterator
from decimal import Decimal

from configmap.quantity import quantity_or_none
from serving.api.containers import resources_of
from serving.api.problems import Problem, unworkable
from serving.kube.objects import Manifest

_LEAST_BYTES = 1 << 20
_MANY_CORES = 200
_IMPOSSIBLE_CORES = 10_000


def check_resources(container: Manifest, path: str) -> Iterator[Problem]:
    """Of a container, or of anything else with `resources`."""
    slips = [
        problem
        for side in ("requests", "limits")
        for name, quantity in resources_of(container, side).items()
        for problem in _check_amount(name, quantity, f"{path}.resources.{side}[{name}]")
    ]
    yield from slips
    for name, request, limit in requests_over_limits(container):
        if not any(slip.unworkable and slip.path.endswith(f"[{name}]") for slip in slips):
            cause = f"{request} is above the limit of {limit}"
            yield unworkable(f"{path}.resources.requests[{name}]", cause, "lower it, or raise the limit")


def requests_over_limits(container: Manifest) -> Iterator[tuple[str, str, str]]:
    """The name, the request and the limit of each resource for which Kubernetes would refuse the pod."""
    limits = resources_of(container, "limits")
    for name, request in resources_of(container, "requests").items():
        asked, allowed = quantity_or_none(request), quantity_or_none(limits.get(name, ""))
        if asked is not None and allowed is not None and asked > allowed:
            yield name, request, limits[name]


def check_bytes(quantity: str | int, path: str) -> Iterator[Problem]:
    """An amount that is too small to be meant. A pod still runs with it, unless it is the limit of its memory."""
    if (amount := quantity_or_none(quantity)) is None or not 0 < amount < _LEAST_BYTES:
        return
    if str(quantity).endswith("m"):
        cause = f"{quantity} is {amount:f} bytes, since m means thousandths"
        yield unworkable(path, cause, f"did you mean {str(quantity)[:-1]}Mi?")
    else:
        cause, is_fatal = f"{quantity} is only {amount:,f} bytes", path.endswith(".limits[memory]")
        yield Problem(path, cause, "write it like 512Mi or 4Gi", warning=True, unworkable=is_fatal)


def is_device(resource: str) -> bool:
    """Whether Kubernetes counts it as an extended resource, which comes in whole units and is never shared."""
    return "/" in resource and "kubernetes.io/" not in resource


def _check_amount(name: str, quantity: str | int, path: str) -> Iterator[Problem]:
    if (amount := quantity_or_none(quantity)) is None:
        return
    if amount < 0:
        yield unworkable(path, f"{quantity} is negative", "use 0 or more")
    elif name in ("memory", "ephemeral-storage"):
        yield from check_bytes(quantity, path)
    elif name == "cpu":
        yield from _check_cores(quantity, amount, path)
    elif is_device(name) and amount != int(amount):
        yield unworkable(path, f"{amount:f} is not a whole number of devices", "use 1 or more")


def _check_cores(quantity: str | int, amount: Decimal, path: str) -> Iterator[Problem]:
    cause, fix = f"{quantity} is {amount:,.0f} cores", "for thousandths of a core, write it like 500m"
    if amount >= _IMPOSSIBLE_CORES:
        yield unworkable(path, cause, fix)
    elif amount >= _MANY_CORES:
        yield Problem(path, cause, fix, warning=True)
