"""The `salver` executable. It imports only the subcommand that was asked for."""

import importlib
import os
import sys

from salver.subcommands import COMMANDS, PROGRAMS
from serving.startup import lasting_objects


def main() -> None:
    # uv installs no bytecode, and container images often forbid writing any. Every start would then take seconds.
    if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
        sys.dont_write_bytecode = False

    name, *arguments = sys.argv[1:] or [""]
    if subcommand := (COMMANDS | PROGRAMS).get(name):
        try:
            with lasting_objects():
                module = importlib.import_module(subcommand.module)
        except KeyboardInterrupt:  # Too early for the subcommand's own handling.
            sys.exit(130)
        if name in PROGRAMS:
            sys.exit(module.main(arguments))

    from salver.cli import salver

    salver(prog_name="salver")


if __name__ == "__main__":
    main()
