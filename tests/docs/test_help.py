import importlib
import re
import sys

import pytest
from click.testing import CliRunner

from salver.cli import salver
from salver.subcommands import CLUSTER, LOCAL, OFFLINE, PROGRAMS


def has_example(name, text):
    return re.search(rf"Examples?:\n.*\bsalver {name}\b", text)


@pytest.mark.parametrize("name", [*LOCAL, *OFFLINE, *CLUSTER])
def test_the_help_of_a_command_has_an_example(name):
    assert has_example(name, CliRunner().invoke(salver, [name, "--help"]).output)


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_help_of_a_program_has_an_example(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        sys.exit(importlib.import_module(PROGRAMS[name].module).main(["--help"]))
    assert has_example(name, capsys.readouterr().out)
