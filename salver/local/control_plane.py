"""The files and command lines of a Kubernetes control plane on loopback. Nothing here starts a process."""

import base64
import json
import secrets
from pathlib import Path

from salver.local.pki import Pki
from salver.local.ports import LOOPBACK, free_port

USERS = ("admin", "manager", "system")
"""All may do anything. They differ so that `managedFields` and an audit log say who did it."""

# The rest have nothing to do without a cloud, real nodes or kube-proxy, and each would cost watches at start.
_CONTROLLERS = (
    "deployment,replicaset,statefulset,job,horizontalpodautoscaling,garbagecollector,namespace,serviceaccount,"
    "resourcequota,clusterrole-aggregation,persistentvolume-binder,pvc-protection,pv-protection,root-ca-cert-publisher"
)


class ControlPlane:
    """Keeps keys, tokens and etcd's data in `folder`, and reuses those that it finds there."""

    def __init__(self, folder: Path, binaries: Path, port: int) -> None:
        self.folder = folder
        self.binaries = binaries
        self.port = port
        self.url = f"https://{LOOPBACK}:{port}"
        self.pki = Pki(folder / "pki")
        self.tokens = self._tokens()
        self.etcd_folder = folder / "etcd"
        self.etcd_port = free_port()
        self._etcd_url = f"https://{LOOPBACK}:{self.etcd_port}"
        self._etcd_peer_url = f"https://{LOOPBACK}:{free_port()}"

    @property
    def ca_bundle(self) -> str:
        return base64.b64encode(self.pki.authority.certificate.read_bytes()).decode()

    def write_kubeconfig(self, path: Path, token: str) -> Path:
        cluster = {"server": self.url, "certificate-authority-data": self.ca_bundle}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "salver",
            "clusters": [{"name": "salver", "cluster": cluster}],
            "users": [{"name": "salver", "user": {"token": token}}],
            "contexts": [{"name": "salver", "context": {"cluster": "salver", "user": "salver"}}],
        }
        # A component that is starting may be reading it.
        if not path.exists() or path.read_text() != json.dumps(config, indent=2):
            path.touch(mode=0o600)
            path.write_text(json.dumps(config, indent=2))
        return path

    def kubeconfig(self, user: str) -> Path:
        path = self.folder / f"{user}.kubeconfig"
        return self.write_kubeconfig(path, self.tokens[user])

    def etcd(self) -> list[str]:
        authority, server = self.pki.authority.certificate, self.pki.server
        return [
            str(self.binaries / "etcd"),
            f"--data-dir={self.etcd_folder}",
            f"--listen-client-urls={self._etcd_url}",
            f"--advertise-client-urls={self._etcd_url}",
            f"--listen-peer-urls={self._etcd_peer_url}",
            f"--cert-file={server.certificate}",
            f"--key-file={server.key}",
            f"--trusted-ca-file={authority}",
            "--client-cert-auth",
            f"--peer-cert-file={server.certificate}",
            f"--peer-key-file={server.key}",
            f"--peer-trusted-ca-file={authority}",
            "--peer-client-cert-auth",
            "--enable-grpc-gateway=false",
            # A lone member waits out one election before it serves.
            "--heartbeat-interval=50",
            "--election-timeout=250",
            "--logger=zap",
            "--log-level=warn",
        ]

    def etcdctl(self) -> list[str]:
        return [
            str(self.binaries / "etcdctl"),
            f"--endpoints={self._etcd_url}",
            f"--cacert={self.pki.authority.certificate}",
            f"--cert={self.pki.client.certificate}",
            f"--key={self.pki.client.key}",
            "--command-timeout=60s",
        ]

    def api_server(self) -> list[str]:
        authority, server, client = self.pki.authority.certificate, self.pki.server, self.pki.client
        return [
            str(self.binaries / "kube-apiserver"),
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={self.port}",
            f"--tls-cert-file={server.certificate}",
            f"--tls-private-key-file={server.key}",
            f"--etcd-servers={self._etcd_url}",
            f"--etcd-cafile={authority}",
            f"--etcd-certfile={client.certificate}",
            f"--etcd-keyfile={client.key}",
            f"--kubelet-certificate-authority={authority}",
            f"--kubelet-client-certificate={client.certificate}",
            f"--kubelet-client-key={client.key}",
            "--kubelet-preferred-address-types=InternalIP",
            f"--service-account-key-file={self.pki.service_accounts.key}",
            f"--service-account-signing-key-file={self.pki.service_accounts.key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            "--anonymous-auth=false",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.96.0.0/16",
            # Endpoints refuse a loopback address.
            "--endpoint-reconciler-type=none",
            # The last two need a newer etcd. Size estimates, and watches that give no resourceVersion, would time out.
            "--feature-gates=ImageVolume=true,SizeBasedListCostEstimate=false,WatchList=false",
            "--profiling=false",
            # Every user here is exempt from it.
            "--enable-priority-and-fairness=false",
        ]

    def controller_manager(self) -> list[str]:
        return [
            *self._component("kube-controller-manager"),
            f"--controllers={_CONTROLLERS}",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        ]

    def scheduler(self) -> list[str]:
        return self._component("kube-scheduler")

    def _component(self, program: str) -> list[str]:
        kubeconfig = self.kubeconfig("system")
        return [str(self.binaries / program), f"--kubeconfig={kubeconfig}", "--leader-elect=false", "--secure-port=0"]

    def _tokens(self) -> dict[str, str]:
        path = self.folder / "tokens.csv"
        if not path.exists() or not path.stat().st_size:
            path.touch(mode=0o600)
            path.write_text("".join(f"{secrets.token_hex(32)},{user},{user},system:masters\n" for user in USERS))
        rows = (line.split(",") for line in path.read_text().splitlines())
        return {user: token for token, user, *_ in rows}
