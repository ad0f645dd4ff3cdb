"""The state folder of one local cluster, and what its supervisor tells the command line through it."""

import fcntl
import os
import secrets
import shutil
from pathlib import Path
from typing import IO, Literal, Self

import msgspec

from salver.errors import UserError
from salver.local.ports import LOOPBACK

FORMAT = 1


class _Versioned(msgspec.Struct):
    format: int


class Settings(_Versioned, rename="camel"):
    """What outlives `down`. Ports are kept so that printed URLs and copied kubeconfigs go on working."""

    id: str
    signing_key: str
    api_port: int = 0
    gateway_port: int = 0
    files_port: int = 0


class ComponentState(msgspec.Struct, rename="camel"):
    pid: int = 0
    restarts: int = 0
    last_exit: str = ""


class RunState(msgspec.Struct, rename="camel"):
    """The latest run. It stays after a crash, to say why."""

    pid: int
    phase: Literal["starting", "running", "stopping", "stopped"] = "starting"
    step: str = ""
    failure: str = ""
    mesh_port: int = 0
    metrics_port: int = 0
    components: dict[str, ComponentState] = {}


def write_atomically(path: Path, contents: bytes) -> None:
    scratch = path.with_name(f".{path.name}.{os.getpid()}")
    scratch.write_bytes(contents)
    scratch.replace(path)


def try_lock(file: IO[str], mode: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def loopback_url(port: int) -> str:
    return f"http://{LOOPBACK}:{port}"


class Home:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.kubeconfig = root / "kubeconfig"
        self.control_plane = root / "control-plane"
        self.models = root / "models"
        self.logs = root / "logs"
        self.run = root / "run"
        """Emptied at each start."""
        self.pods = self.run / "pods"
        """A folder for each, by uid."""
        self.routed = self.run / "routed.json"
        """The generation of each VirtualService that the gateway has loaded, by uid."""
        self.lock = root / "lock"
        """Held by the supervisor while it lives, which a stale process id could not show."""
        self._settings = root / "cluster.json"
        self._run_state = self.run / "report.json"

    @classmethod
    def current(cls) -> Self:
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
        return cls(Path(os.environ.get("SALVER_HOME") or state / "salver").expanduser().resolve())

    @property
    def exists(self) -> bool:
        return self._settings.exists()

    def create(self) -> None:
        """Does nothing if the cluster exists."""
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Purging deletes the folder, so it must never be one that holds anything else.
            if not self.exists and any(not entry.name.startswith(".cluster.json") for entry in self.root.iterdir()):
                raise UserError(f"{self.root} has other files in it. Set SALVER_HOME to a new or empty folder.")
            self.root.chmod(0o700)
            if not self.exists:
                self.save(Settings(FORMAT, id=secrets.token_hex(8), signing_key=secrets.token_hex(32)))
        except OSError as error:
            raise UserError(f"cannot keep state in {self.root}: {error.strerror}. SALVER_HOME moves it.") from error

    def purge(self) -> None:
        """Remove what Salver put there, and the folder if that empties it."""
        for folder in (self.control_plane, self.models, self.logs, self.run):
            shutil.rmtree(folder, ignore_errors=True)
        for file in (self.kubeconfig, self.lock, self._settings):
            file.unlink(missing_ok=True)
        if not any(self.root.iterdir()):
            self.root.rmdir()

    def settings(self) -> Settings:
        try:
            stored = self._settings.read_bytes()
            if (found := msgspec.json.decode(stored, type=_Versioned).format) == FORMAT:
                return msgspec.json.decode(stored, type=Settings)
        except (OSError, msgspec.DecodeError) as error:
            raise UserError(f"cannot read {self._settings}: {error}. Delete its folder to start afresh.") from error
        raise UserError(
            f"{self.root} has state format {found}, and this Salver reads format {FORMAT}. "
            "Upgrade Salver, or set SALVER_HOME to another folder."
        )

    def save(self, settings: Settings) -> None:
        write_atomically(self._settings, msgspec.json.encode(settings))

    def run_state(self) -> RunState | None:
        try:
            return msgspec.json.decode(self._run_state.read_bytes(), type=RunState)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def publish(self, run: RunState) -> None:
        write_atomically(self._run_state, msgspec.json.encode(run))

    def is_running(self) -> bool:
        try:
            with self.lock.open() as lock:
                return not try_lock(lock, fcntl.LOCK_SH)
        except (FileNotFoundError, NotADirectoryError):
            return False
