"""An explanation as a terminal shows it."""

import re
from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from salver.why.chain import Chain, Link, State

_MARKS = {
    State.OK: ("✓", "green"),
    State.BROKEN: ("✗", "bold red"),
    State.WAITING: ("…", "bold yellow"),
    State.UNSEEN: ("?", "yellow"),
    State.NOT_REACHED: ("·", "dim"),
}
_UNWRAPPED = 20_000
# Logs and messages are other people's text, and must not steer the terminal.
_CONTROLS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def format_chain(chain: Chain, *, terminal: bool) -> str:
    """Anything but a terminal gets whole lines, which are easier to search."""
    parts = list(_chain(chain))
    if chain.unseen:
        parts += ["", _plain(f"Could not read: {', '.join(chain.unseen)}.", "yellow")]
    console = Console(force_terminal=terminal, width=None if terminal else _UNWRAPPED)
    with console.capture() as capture:
        console.print(Group(*parts))
    return "\n".join(line.rstrip() for line in capture.get().splitlines())


def _chain(chain: Chain) -> Iterator[RenderableType]:
    culprit = chain.culprit
    verdict = ("is Ready", "bold green") if chain.ready else ("is not Ready", "bold red")
    aside = ", but not all is well" if chain.ready and culprit else ""
    yield Text.assemble(f"{chain.kind} ", (f"{chain.namespace}/{chain.name} ", "bold"), verdict, aside)
    yield ""
    yield _links(chain)
    if culprit:
        yield ""
        yield from _chain(culprit.behind) if culprit.behind else _cause(culprit)


def _links(chain: Chain) -> RenderableType:
    table = Table.grid(padding=(0, 1))
    table.add_column(no_wrap=True)
    table.add_column(no_wrap=True, min_width=11)
    table.add_column(overflow="fold")
    for link in chain.links:
        mark, style = _MARKS[link.state]
        emphasis = style if link is chain.culprit or link.state is State.NOT_REACHED else ""
        table.add_row(Text(f"  {mark}", style), Text(link.name, emphasis), _plain(link.summary, emphasis))
    return table


def _cause(link: Link) -> Iterator[RenderableType]:
    yield Text.assemble(("Cause: ", "bold"), _plain(link.summary))
    for evidence in link.evidence:
        yield Padding(_plain(f"{evidence.source}:", "dim"), (0, 0, 0, 2), expand=False)
        yield Padding(_plain(evidence.text), (0, 0, 0, 4), expand=False)
    if link.fix:
        yield Text.assemble(("Fix: ", "bold"), _plain(link.fix))


def _plain(text: str, style: str = "") -> Text:
    return Text(_CONTROLS.sub("", text), style, overflow="fold")
