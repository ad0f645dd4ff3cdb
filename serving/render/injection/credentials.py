"""Credentials from a ServiceAccount's Secrets, for a container that reads or writes object storage."""

from collections.abc import Mapping
from dataclasses import dataclass

from serving.kube.kinds import SECRET, SERVICE_ACCOUNT
from serving.kube.objects import Manifest, annotations_of, key_of
from serving.render.injection.edits import add_named, append, items, literal, mount, secret_ref, set_env
from serving.render.injection.inputs import InjectionError, Inputs, secret_data
from serving.render.injection.s3 import s3_settings

_IAM_ROLE_ANNOTATION = "eks.amazonaws.com/role-arn"
_AZURE_IDENTITIES = {"AZ_CLIENT_ID", "AZURE_CLIENT_ID", "AZURE_ACCESS_TOKEN"}
# Each variable, and the Secret keys that can fill it, best first.
_AZURE_VARIABLES = {
    "AZURE_SUBSCRIPTION_ID": ("AZ_SUBSCRIPTION_ID", "AZURE_SUBSCRIPTION_ID"),
    "AZURE_TENANT_ID": ("AZ_TENANT_ID", "AZURE_TENANT_ID"),
    "AZURE_CLIENT_ID": ("AZ_CLIENT_ID", "AZURE_CLIENT_ID"),
    "AZURE_CLIENT_SECRET": ("AZ_CLIENT_SECRET", "AZURE_CLIENT_SECRET"),
    "AZURE_STORAGE_ACCESS_KEY": ("AZURE_STORAGE_ACCESS_KEY",),
    "AZURE_ACCESS_TOKEN": ("AZURE_ACCESS_TOKEN",),
    "AZURE_ACCESS_EXPIRES_ON_SECONDS": ("AZURE_ACCESS_EXPIRES_ON_SECONDS",),
    "AZURE_ACCOUNT_NAME": ("AZURE_ACCOUNT_NAME",),
    "AZURE_SERVICE_URL": ("AZURE_SERVICE_URL",),
}


@dataclass(frozen=True)
class Credentials:
    """The source of credentials for the containers of one pod."""

    spec: Manifest
    annotations: Mapping[str, str]
    inputs: Inputs
    in_template: bool = False
    """Whether `spec` is a workload's pod template, which must equal KServe's or a takeover would restart it."""

    @property
    def named_secret(self) -> str | None:
        """The Secret that the service names by annotation, in place of the usual ones."""
        return self.annotations.get(self.inputs.config.credentials.storage_secret_name_annotation) or None

    def grant(self, container: Manifest, account_name: str | None = None) -> None:
        """Give `container` the credentials of an account: the pod's own, unless another is named."""
        account_name = account_name or self.spec.get("serviceAccountName") or "default"
        account = self.inputs.get(SERVICE_ACCOUNT, account_name)
        if account is None:
            return
        if _IAM_ROLE_ANNOTATION in annotations_of(account):
            settings = s3_settings(annotations_of(account), {}, self.inputs.config.credentials.s3)
            append(container, "env", *(literal(name, value) for name, value in settings.items()))

        listed = [entry["name"] for entry in items(account, "secrets") if entry.get("name")]
        for name, secret in self.inputs.get_all(SECRET, [self.named_secret] if self.named_secret else listed).items():
            if secret is None:
                source = "the service's annotation" if self.named_secret else f"ServiceAccount {account_name}"
                raise InjectionError(
                    f"Secret {name}, which {source} names, does not exist in namespace {self.inputs.namespace}; "
                    "create it, or remove the reference"
                )
            self._use(container, secret)

    def _use(self, container: Manifest, secret: Manifest) -> None:
        """A Secret is for one kind of store, which its keys tell."""
        name, data, config = key_of(secret).name, secret_data(secret), self.inputs.config.credentials
        if config.s3.s3_secret_access_key_name in data:
            add_named(container, "env", secret_ref("AWS_ACCESS_KEY_ID", name, config.s3.s3_access_key_id_name))
            add_named(container, "env", secret_ref("AWS_SECRET_ACCESS_KEY", name, config.s3.s3_secret_access_key_name))
            set_env(container, s3_settings(annotations_of(secret), data, config.s3))
        elif (file := config.gcs.gcs_credential_file_name) in data:
            self._mount(container, "user-gcp-sa", name, "/var/secrets/")
            add_named(container, "env", literal("GOOGLE_APPLICATION_CREDENTIALS", f"/var/secrets/{file}"))
        else:
            self._use_other(container, name, data)

    def _use_other(self, container: Manifest, name: str, data: Mapping[str, str]) -> None:
        if not _AZURE_IDENTITIES.isdisjoint(data):
            for variable, keys in _AZURE_VARIABLES.items():
                if key := next((key for key in keys if key in data), None):
                    append(container, "env", secret_ref(variable, name, key))
        elif "AZURE_STORAGE_ACCESS_KEY" in data:
            append(container, "env", secret_ref("AZURE_STORAGE_ACCESS_KEY", name, "AZURE_STORAGE_ACCESS_KEY"))
        elif "https-host" in data:
            if "headers" in data:
                variable = f"{data['https-host'].strip()}-headers"
                copied, referenced = literal(variable, data["headers"]), secret_ref(variable, name, "headers")
                append(container, "env", copied if self.in_template else referenced)
        elif "HDFS_NAMENODE" in data:
            self._mount(container, "hdfs-secrets", name, "/var/secrets/kserve-hdfscreds")
        elif "HF_TOKEN" in data:
            append(container, "env", secret_ref("HF_TOKEN", name, "HF_TOKEN"))

    def _mount(self, container: Manifest, volume: str, secret: str, path: str) -> None:
        mount(self.spec, container, {"name": volume, "secret": {"secretName": secret}}, path, read_only=True)
