"""The manual's pages: their links, and their examples as a reader would type them.

In a `console` block, a line that starts with `$ ` is a command, and the lines under it are found in its output in that
order, with `...` for any text. A command must succeed, unless its comment starts with `# fails`, and it is repeated
until it matches if its comment starts with `# after`. A block with `title="NAME"` is a file for the reader to save.
"""

import os
import re
import signal
import subprocess
from dataclasses import dataclass

from markdown_it import MarkdownIt

from tests.harness.waiting import wait_for

_MARKDOWN = MarkdownIt().enable("table")
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


@dataclass(frozen=True)
class Page:
    tokens: list

    @classmethod
    def parse(cls, text):
        return cls(_MARKDOWN.parse(text))

    @property
    def opening(self):
        """What comes before the first section."""
        return Page(self.tokens[: next((i for i, token in enumerate(self.tokens) if token.tag == "h2"), None)])

    @property
    def steps(self):
        steps = []
        for block in (token for token in self.tokens if token.type == "fence"):
            if title := re.search(r'title="(.+)"', block.info):
                steps.append(File(title[1], block.content))
            elif block.info == "console":
                steps += [Command(line, shown) for line, shown in _COMMAND.findall(block.content)]
        return steps

    @property
    def links(self):
        inline = (child for token in self.tokens for child in token.children or ())
        return [target for child in inline if (target := child.attrs.get("href") or child.attrs.get("src"))]

    @property
    def anchors(self):
        """As GitHub makes them."""
        headings = [self.tokens[i + 1] for i, token in enumerate(self.tokens) if token.type == "heading_open"]
        titles = ["".join(child.content for child in heading.children) for heading in headings]
        return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@dataclass(frozen=True)
class File:
    name: str
    text: str

    def follow(self, shell):
        path = shell.folder / self.name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.text)


@dataclass(frozen=True)
class Command:
    line: str
    shown: str

    def follow(self, shell):
        if re.search(r"\s# after\b", self.line):
            wait_for(lambda: self._check(shell), what=self.line, pause=0.5)
        else:
            self._check(shell)

    def _check(self, shell):
        status, output = shell.run(self.line)
        transcript = f"$ {self.line}\n{output}"
        assert bool(status) == bool(re.search(r"\s# fails\b", self.line)), f"exit status {status}:\n{transcript}"
        missing = first_missing(self.shown, output)
        assert missing is None, f"the page shows {missing!r}:\n{transcript}"
        return True


def first_missing(shown, output):
    """The first line that a page shows and the output lacks."""
    printed = iter(" ".join(line.split()) for line in output.splitlines())
    for line in filter(str.strip, shown.splitlines()):
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
        if not any(re.fullmatch(pattern, each) for each in printed):
            return line
    return None


class Shell:
    """One bash for a page. The manual's port 8080 stands for `port`, in what is typed and in what is printed."""

    def __init__(self, folder, env, port):
        self.folder, self._port = folder, port
        self._transcripts = folder.with_name("transcripts")
        self._transcripts.mkdir()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._bash = subprocess.Popen(["bash"], cwd=folder, env=env, text=True, start_new_session=True, **pipes)
        self._count = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.killpg(self._bash.pid, signal.SIGKILL)
        self._bash.communicate()

    def run(self, line):
        self._count += 1
        typed, printed = self._transcripts / f"{self._count}.sh", self._transcripts / f"{self._count}.txt"
        typed.write_text(line.replace("localhost:8080", f"localhost:{self._port}"))
        print(f"source '{typed}' </dev/null >'{printed}' 2>&1; echo $?", file=self._bash.stdin, flush=True)
        status = int(self._bash.stdout.readline())
        return status, printed.read_text().replace(f"localhost:{self._port}", "localhost:8080")
