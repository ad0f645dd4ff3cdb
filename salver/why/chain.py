"""An explanation: the links that must all hold for a resource to serve, in the order in which they come to."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from enum import StrEnum

from serving.kube.objects import Manifest


class State(StrEnum):
    """From the most telling to the least."""

    BROKEN = "broken"
    WAITING = "waiting"
    OK = "ok"
    UNSEEN = "unseen"
    NOT_REACHED = "not-reached"


@dataclass(frozen=True)
class Evidence:
    source: str
    text: str


@dataclass(frozen=True)
class Link:
    name: str
    state: State
    summary: str = ""
    evidence: tuple[Evidence, ...] = ()
    fix: str = ""
    behind: "Chain | None" = None
    """The explanation of another resource that this link waits for."""


@dataclass(frozen=True)
class Chain:
    kind: str
    namespace: str
    name: str
    ready: bool
    links: tuple[Link, ...]
    unseen: tuple[str, ...] = ()
    """What the user was not allowed to read."""

    @property
    def culprit(self) -> Link | None:
        """The first broken link, or failing that the first one that is still being waited for."""
        link = worst(self.links)
        return link if link and link.state in (State.BROKEN, State.WAITING) else None

    @property
    def root_cause(self) -> Link | None:
        """The culprit at the far end, through any resources that this one waits for."""
        link = self.culprit
        return (link.behind.root_cause or link) if link and link.behind else link

    def to_json(self) -> Manifest:
        cause = self.root_cause
        return {
            "kind": self.kind,
            "namespace": self.namespace,
            "name": self.name,
            "ready": self.ready,
            "cause": cause and _link_json(cause),
            "links": [_link_json(link) | {"culprit": link is self.culprit} for link in self.links],
            "unseen": list(self.unseen),
        }


def worst(links: Iterable[Link]) -> Link | None:
    order = list(State)
    return min(links, key=lambda link: order.index(link.state), default=None)


def ok(name: str, summary: str) -> Link:
    return Link(name, State.OK, summary)


def not_reached(name: str) -> Link:
    return Link(name, State.NOT_REACHED)


def broken(name: str, summary: str, evidence: Iterable[Evidence] = (), fix: str = "") -> Link:
    return Link(name, State.BROKEN, summary, tuple(evidence), fix)


def waiting(name: str, summary: str, evidence: Iterable[Evidence] = (), fix: str = "") -> Link:
    return Link(name, State.WAITING, summary, tuple(evidence), fix)


def _link_json(link: Link) -> Manifest:
    return {
        "name": link.name,
        "state": link.state.value,
        "summary": link.summary,
        "evidence": [asdict(evidence) for evidence in link.evidence],
        "fix": link.fix,
        "behind": link.behind and link.behind.to_json(),
    }
