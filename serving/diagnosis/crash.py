"""The line of a log that says why its program ended. It is seldom the last, since servers log their shutdown."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_LONGEST_LINE = 1000
_REACH = 60
"""How many records may follow a cause. Triton prints three tables after its own."""
_GAP = 8
"""How many records may lie between the errors of one failure."""

_COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_DIGIT = re.compile(r"[0-9]")
_PYTHON_FRAME = re.compile(r'(.*?)  File "[^"]*", line [0-9]+(, in .*)?')
_EXCEPTION = re.compile(r"[A-Za-z_][\w.<>]*(: .*|:)?")
_CHAINED = re.compile(r"During handling of the above exception|The above exception was the direct cause")
_IGNORED = re.compile(r"Exception ignored (in|on|while)|--- Logging error ---")
_STACK = re.compile(r"\s|$|goroutine [0-9]|created by |\S+\(.*\)$|[+|]|Traceback \(")
_CONTINUES = re.compile(r":$|[0-9] validation errors? for ")
_FATAL = re.compile(
    r"^(panic|fatal error|Fatal Python error|Caused by|Exception in thread \"[^\"]*\" \S+): |^thread .* panicked at "
    r"|^\s*what\(\): |GGML_ASSERT|^F[0-9]{4} |\b(FATAL|CRITICAL|PANIC)\b|\blevel=(fatal|panic)\b"
)
_ERROR = re.compile(
    r"\bERROR\b|^E[0-9]{4} |^[0-9.: -]+ E |\blevel=error\b|\[(error|emerg)\]|(^|: )[Ee]rror\b[^:]*: |^[\w.]+Error: "
    r"|: (command not found|not found|No such file or directory|Permission denied)$|\bSegmentation fault\b"
)
# What a server says because of an earlier failure.
_CONSEQUENCE = re.compile(
    r"CancelledError|KeyboardInterrupt|SystemExit|GeneratorExit|HaltServer|Event loop (is closed|stopped before)"
    r"|Task was destroyed|Application (startup|shutdown) failed|Worker failed to boot|Exception in worker process"
    r"|Worker \(pid:[0-9]+\) |ERROR\W+Shutting down|due to model loading error|failed to load all models"
    r"|See root cause above|Some of the models failed to load"
)
_HEADING = re.compile(r"Traceback \(most recent|^(ERROR:?)?\s*$")
_PROGRESS = re.compile(
    r"\b(load(ing|ed)|download(ing|ed)|start(ing|ed)|initiali[sz](ing|ed)|connect(ing|ed)|listening|running on|using"
    r"|startup complete|retrying|falling back|continuing)\b|HTTP/1\.1\" 2",
    re.IGNORECASE,
)
_SHUTDOWN = re.compile(r"\b(shut|stop|exit|finish|clos|clean|terminat|cancel|abort|unload|drain|flush)", re.IGNORECASE)
_JSON_LEVELS = ("level", "levelname", "severity")
_JSON_TEXTS = ("msg", "message", "event", "error", "err")
_JSON_STACKS = ("exception", "exc_info", "stack_trace", "traceback")


@dataclass(frozen=True)
class Crash:
    cause: str
    line: int
    """The index, among the log's lines, of the last that the cause is taken from."""
    last_words: str
    """The log's last record, if that comes later and is not about the shutdown. It may be the true cause."""


@dataclass(frozen=True)
class _Report:
    text: str
    first: int
    last: int
    is_fatal: bool


def find_crash(log: str, *, by_signal: bool = False) -> Crash | None:
    """None if no error stands near the end. The log may start in the middle of a traceback.

    No exception or plain error ends a program `by_signal`, so then only a runtime's own fatal report counts.
    """
    numbered = [(number, text) for number, line in enumerate(log.splitlines()) for text in _as_text(line)]
    lines = [text for _, text in numbered]
    failure = _last_failure([each for each in _reports(lines) if not by_signal or _FATAL.search(each.text)], lines)
    if not failure:
        return None
    # A plain error is followed by ever vaguer ones from its callers. What ends a program comes last.
    chosen = next((each for each in reversed(failure) if each.is_fatal), failure[0])
    last = "".join(_records(lines[chosen.last + 1 :])[-1:])
    is_telling = chosen.is_fatal and not (_SHUTDOWN.search(last) or _CONSEQUENCE.search(last))
    return Crash(chosen.text, numbered[chosen.last][0], last if is_telling else "")


def _as_text(line: str) -> list[str]:
    """A JSON record becomes the lines that a plain logger would have written."""
    try:
        record = json.loads(line) if line.startswith("{") else None
    except (ValueError, RecursionError):
        record = None
    if isinstance(record, dict):
        level, text, stack = (
            [record[key] for key in keys if isinstance(record.get(key), str)]
            for keys in (_JSON_LEVELS, _JSON_TEXTS, _JSON_STACKS)
        )
        line = "\n".join([" ".join([*map(str.upper, level[:1]), ": ".join(text)]), *stack])
    return [_COLOUR.sub("", each[:_LONGEST_LINE]).rstrip() for each in line.splitlines() or [""]]


def _reports(lines: Sequence[str]) -> Iterator[_Report]:
    """Each error and each traceback's exception, but for those that only follow from another."""
    root, is_chained, is_ignored, index = "", False, False, 0
    while index < len(lines):
        line, first = lines[index], index
        if frame := _PYTHON_FRAME.fullmatch(line):
            index, exception = _exception(lines, index, frame[1])
            root = root if is_chained else ""
            if exception and not is_ignored and not _CONSEQUENCE.search(exception):
                text = f"{exception} (caused by {root})" if root.partition(": ")[2] not in exception else exception
                yield _Report(text, first, index, is_fatal=True)
                root = root or exception
            is_chained = is_ignored = False
        elif _CHAINED.search(line):
            is_chained = True
        elif _IGNORED.search(line):
            is_ignored = True
        elif (_FATAL.search(line) or _ERROR.search(line)) and not _says_nothing_new(line):
            index, text = _with_continuation(lines, index, "")
            yield _Report(text, first, index, is_fatal=bool(_FATAL.search(line)))
        index += 1


def _exception(lines: Sequence[str], start: int, prefix: str) -> tuple[int, str]:
    """The end of the traceback that has a frame at `start`, and its exception. A logger may prefix every line."""
    for index in range(start, len(lines)):
        line = _without(prefix, lines[index])
        if line and not line[0].isspace():
            return _with_continuation(lines, index, prefix) if _EXCEPTION.fullmatch(line) else (index - 1, "")
    return len(lines) - 1, ""


def _with_continuation(lines: Sequence[str], index: int, prefix: str) -> tuple[int, str]:
    """Some messages only announce what their next lines say."""
    parts = [_without(prefix, lines[index]).strip()]
    for line in lines[index + 1 : index + 3] if _CONTINUES.search(parts[0]) else ():
        line = _without(prefix, line)
        if _says_nothing_new(line) or _PYTHON_FRAME.fullmatch(line) or (parts[1:] and line[0] != " "):
            break
        parts.append(line.strip())
    return index + len(parts) - 1, " ".join(parts)


def _says_nothing_new(line: str) -> bool:
    return bool(_HEADING.search(line) or _CONSEQUENCE.search(line))


def _without(prefix: str, line: str) -> str:
    """The time in a prefix may move on from line to line."""
    has_it = _DIGIT.sub("0", line[: len(prefix)]).rstrip() == _DIGIT.sub("0", prefix).rstrip()
    return line[len(prefix) :] if has_it else line


def _last_failure(reports: Sequence[_Report], lines: Sequence[str]) -> list[_Report]:
    """The reports that stand together near the end. An error that the program outlived is not among them."""
    failure: list[_Report] = []
    end, allowed = len(lines), _REACH
    for report in reversed(reports):
        after = _records(lines[report.last + 1 : end])
        if len(after) > allowed or _went_on(after):
            break
        failure.append(report)
        end, allowed = report.first, _GAP
    return failure[::-1]


def _records(lines: Sequence[str]) -> list[str]:
    return [line for line in lines if not _STACK.match(line)]


def _went_on(records: Sequence[str]) -> bool:
    """Whether they show a program at work. One that loads several models goes on, and blames the failure later."""
    for record in reversed(records):
        if _CONSEQUENCE.search(record):
            return False
        if _PROGRESS.search(record) and not (_SHUTDOWN.search(record) or _ERROR.search(record)):
            return True
    return False
