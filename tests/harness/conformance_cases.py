"""The cases and recordings in ../shared/conformance, for tests that skip without that folder."""

import json

from tests.harness.kube import load_yaml

PROFILES = ("standard", "gateway", "gateway-paths", "knative", "knative-paths")
CLUSTER_SCOPED = ("ClusterServingRuntime", "ClusterStorageContainer")


def load(path):
    return load_yaml(path.read_text())


def profile_config_map(shared, profile):
    [config_map] = load(shared / "conformance/stock/config.yaml")
    [profiles] = load(shared / "conformance/profiles.yaml")
    for key, changes in profiles[profile].items():
        config_map["data"][key] = json.dumps(json.loads(config_map["data"].get(key, "{}")) | changes)
    return config_map


def stock_runtimes(shared):
    return load(shared / "conformance/stock/runtimes.yaml")


def cases_of(shared, profile):
    """Each case's steps, by name. A step is a list of objects in the case's namespace, or of `{delete: object}`."""
    cases = {}
    for path in sorted((shared / "conformance/cases" / profile).glob("*.yaml")):
        steps = cases[path.stem] = {"create": []}
        current = steps["create"]
        for document in load(path):
            if "step" in document:
                current = steps[document["step"]] = []
                continue
            if (obj := document.get("delete", document))["kind"] not in CLUSTER_SCOPED:
                obj["metadata"]["namespace"] = path.stem
            current.append(document)
    return cases


def recording(shared, profile, case):
    return load(shared / "conformance/expected" / profile / f"{case}.yaml")[0]
