"""A small synchronous Kubernetes client, which shares no code with the one under test."""

import json
import ssl

import httpx

from serving.yaml.tree import parse_values
from tests.harness.waiting import wait_for

_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
}


class KubeError(Exception):
    def __init__(self, response):
        self.status = response.status_code
        is_json = "json" in response.headers.get("content-type", "")
        self.message = response.json().get("message", "") if is_json else response.text
        super().__init__(f"{response.request.method} {response.request.url.path}: {self.status} {self.message}")


def load_yaml(text):
    """Every document of a YAML text, with the values that kubectl would send."""
    return json.loads(json.dumps(parse_values("<text>", text)))


class Kube:
    """A `kind` is a `Kind`, or a name such as "Deployment". `namespace` defaults to the client's own."""

    def __init__(self, http, namespace="default", resources=None):
        self.http = http
        self.namespace = namespace
        self.warnings = []
        """The API server's warnings about the latest request."""
        self._resources = {} if resources is None else resources

    @classmethod
    def connect(cls, url, ca_file, token):
        tls = ssl.create_default_context(cafile=ca_file)
        headers = {"Authorization": f"Bearer {token}"}
        return cls(httpx.Client(base_url=url, verify=tls, headers=headers, timeout=90, trust_env=False))

    def within(self, namespace):
        return Kube(self.http, namespace, self._resources)

    def add_namespace(self, name):
        """Returns a client for it."""
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        return self.within(name)

    def request(self, method, path, body=None, content_type="application/json", **params):
        response = self.http.request(
            method,
            path,
            content=None if body is None else json.dumps(body, default=str),
            headers={"Content-Type": content_type},
            params={name: value for name, value in params.items() if value is not None},
        )
        self.warnings = response.headers.get_list("warning")
        if response.is_error:
            raise KubeError(response)
        return response.json() if "json" in response.headers.get("content-type", "") else response.text

    def get(self, kind, name, namespace=None):
        """The object, or None."""
        return self._unless_missing("GET", self.path(kind, name, namespace))

    def list(self, kind, namespace=None, labels=None, fields=None):
        """`namespace=""` lists all of them. `labels` is a selector or a dict."""
        if isinstance(labels, dict):
            labels = ",".join(f"{key}={value}" for key, value in labels.items())
        found = self.request("GET", self.path(kind, None, namespace), labelSelector=labels, fieldSelector=fields)
        header = {"apiVersion": found["apiVersion"], "kind": found["kind"].removesuffix("List")}
        return [header | item for item in found["items"]]

    def create(self, obj, **params):
        return self.request("POST", self._path_of(obj, named=False), obj, **params)

    def replace(self, obj, subresource=None, **params):
        return self.request("PUT", self._path_of(obj, subresource=subresource), obj, **params)

    def apply(self, obj, manager="test", **params):
        """Server-side apply, with force."""
        params = {"fieldManager": manager, "force": "true"} | params
        return self.request("PATCH", self._path_of(obj), obj, "application/apply-patch+yaml", **params)

    def apply_all(self, objects):
        """Apply objects, or a YAML text of them, and wait until any CRDs among them are served."""
        objects = load_yaml(objects) if isinstance(objects, str) else list(objects)
        crds = [self.apply(obj) for obj in objects if obj["kind"] == "CustomResourceDefinition"]
        for crd in crds:
            version = next(version["name"] for version in crd["spec"]["versions"] if version["served"])
            path = f"/apis/{crd['spec']['group']}/{version}/{crd['spec']['names']['plural']}"
            wait_for(lambda path=path: self._unless_missing("GET", path, limit=1), what=path)
        return crds + [self.apply(obj) for obj in objects if obj["kind"] != "CustomResourceDefinition"]

    def patch(self, kind, name, body, namespace=None, subresource=None, type="merge", **params):  # noqa: A002
        return self.request("PATCH", self.path(kind, name, namespace, subresource), body, _PATCH_TYPES[type], **params)

    def delete(self, kind, name, namespace=None, **params):
        """Does nothing if the object is absent."""
        return self._unless_missing("DELETE", self.path(kind, name, namespace), **params)

    def condition(self, kind, name, type="Ready", namespace=None):  # noqa: A002
        """That entry of the object's `status.conditions`, or an empty dict."""
        conditions = (self.get(kind, name, namespace) or {}).get("status", {}).get("conditions") or []
        return next((condition for condition in conditions if condition["type"] == type), {})

    def path(self, kind, name=None, namespace=None, subresource=None, api_version=None):
        if isinstance(kind, str):
            api_version, plural, namespaced = self._discover(kind, api_version)
        else:
            api_version, plural, namespaced = kind.api_version, kind.plural, kind.namespaced
        namespace = self.namespace if namespace is None else namespace
        scope = f"namespaces/{namespace}" if namespaced and namespace else None
        return "/".join(filter(None, (_root(api_version), scope, plural, name, subresource)))

    def _path_of(self, obj, named=True, subresource=None):
        name = obj["metadata"]["name"] if named else None
        return self.path(obj["kind"], name, obj["metadata"].get("namespace"), subresource, obj["apiVersion"])

    def _unless_missing(self, method, path, **params):
        try:
            return self.request(method, path, **params)
        except KubeError as error:
            if error.status != 404:
                raise
        return None

    def _discover(self, kind, api_version):
        def search():
            for version in [api_version] if api_version else self._api_versions():
                for resource in (self._unless_missing("GET", _root(version)) or {}).get("resources", []):
                    if resource["kind"] == kind and "/" not in resource["name"]:
                        return version, resource["name"], resource["namespaced"]
            return None

        if (kind, api_version) not in self._resources:
            self._resources[kind, api_version] = wait_for(search, 30, f"the API server to serve {kind}")
        return self._resources[kind, api_version]

    def _api_versions(self):
        yield "v1"
        for group in self.request("GET", "/apis")["groups"]:
            yield from (version["groupVersion"] for version in group["versions"])


def _root(api_version):
    return "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
