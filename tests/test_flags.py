from dataclasses import dataclass

import pytest

from serving import flags
from serving.flags import ADDRESS, BOOLEAN, DURATION, LIST, PORT, TEXT, Address, FlagError, choice, flag


@dataclass(frozen=True)
class Options:
    """Do a thing."""

    port: int = flag(PORT, "8080", "Where to listen.")
    name: str = flag(TEXT, "", "A name.")
    skip_verify: bool = flag(BOOLEAN, "false", "Trust anyone.")
    wait: float = flag(DURATION, "1m30s", "How long.")
    headers: tuple[str, ...] = flag(LIST, "a,b", "Which headers.")
    metrics_addr: Address | None = flag(ADDRESS, ":8080", "Where metrics are.")
    mode: str = flag(choice("all", "request"), "all", "What to log.")


ACCEPTED = {
    "defaults are parsed like values": ([], {"wait": 90.0, "headers": ("a", "b"), "metrics_addr": ("", 8080)}),
    "one dash or two": (["-port", "1", "--name=x=y"], {"port": 1, "name": "x=y"}),
    "the last wins": (["--port=1", "--port=2"], {"port": 2}),
    "a value may start with a dash": (["--name", "--port"], {"name": "--port"}),
    "a boolean stands alone": (["--skip-verify", "--port", "1"], {"skip_verify": True, "port": 1}),
    "a boolean obeys a separate value": (["--skip-verify", "false"], {"skip_verify": False}),
    "lists replace the default and add up": (["--headers", 'x,"y,z"', "--headers=w"], {"headers": ("x", "y,z", "w")}),
    "address 0 is none": (["--metrics-addr=0"], {"metrics_addr": None}),
    "an IPv6 address": (["--metrics-addr=[::1]:9"], {"metrics_addr": ("::1", 9)}),
}


@pytest.mark.parametrize(("arguments", "expected"), ACCEPTED.values(), ids=list(ACCEPTED))
def test_accepted(arguments, expected):
    assert flags.parse(Options, arguments) == Options(**expected)


REFUSED = {
    "--prot=1": "unknown flag --prot; did you mean --port?",
    "--port": "--port needs a value",
    "--port=70000": "--port '70000': expected a port from 0 to 65535",
    "--skip-verify=maybe": "--skip-verify 'maybe': expected true or false",
    "--mode=x": "--mode 'x': expected one of all, request",
    "stray": "unexpected argument 'stray'; a flag starts with a dash",
}


@pytest.mark.parametrize(("argument", "message"), REFUSED.items())
def test_refused(argument, message):
    with pytest.raises(FlagError) as refusal:
        flags.parse(Options, [argument])
    assert str(refusal.value) == message


def test_stray_words_can_be_ignored():
    assert flags.parse(Options, ["stray", "--port", "1"], ignore_positional=True) == Options(port=1)


def test_help_lists_every_flag(capsys):
    with pytest.raises(SystemExit) as ended:
        flags.parse_or_exit(Options, ["-h"], program="salver thing")
    assert ended.value.code == 0
    text = capsys.readouterr().out
    assert text.startswith("Usage: salver thing [flags]\n\nDo a thing.\n")
    assert "  --wait duration\n      How long. (default 1m30s)\n" in text


HOSTS = {
    "neither is every interface": ("", {}, ""),
    "the variable replaces that": ("", {"SALVER_BIND_ADDRESS": "127.0.0.2"}, "127.0.0.2"),
    "IPv6 may be in brackets": ("", {"SALVER_BIND_ADDRESS": "[::1]"}, "::1"),
    "a flag wins": ("127.0.0.3", {"SALVER_BIND_ADDRESS": "127.0.0.2"}, "127.0.0.3"),
}


@pytest.mark.parametrize(("given", "environment", "host"), HOSTS.values(), ids=list(HOSTS))
def test_where_a_server_listens(given, environment, host):
    assert flags.bind_host(given, environment) == host
