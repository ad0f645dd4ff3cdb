"""Which edits on disk are edits to a container's program."""

import os
import py_compile
from pathlib import Path

import pytest

from salver.local.node import code_files
from salver.local.node.code_files import drop_stale_bytecode, find_code
from salver.local.node.inputs import Inputs, differences, record_inputs, recorded_inputs

FILES = [
    *("app/main.py", "app/rules/prices.py", "app/settings.yaml", "app/result.json", "app/server.log", "app/serve"),
    *("app/__pycache__/main.py", "app/.git/hook.py", "app/env/pyvenv.cfg", "app/env/lib/numpy.py"),
    *("app/node_modules/left.js", "app/pods/1/mounted.py", "lib/shared.py", "other/train.py"),
]
APP = {"app/main.py", "app/rules/prices.py"}
CASES = {
    "a script and the modules beside it": (["python", "{}/app/main.py"], {}, None, [], APP),
    "a module under workingDir": (["python", "-m", "main"], {}, "app", [], APP),
    "a script in a shell's line": (["sh", "-c", "cd /; exec python '{}/app/main.py' >log"], {}, None, [], APP),
    "a mounted folder": (["uvicorn", "main:app"], {}, None, ["app"], APP),
    "a mounted file": ([], {}, None, ["app/settings.yaml", "app/server.log"], {"app/settings.yaml"}),
    "PYTHONPATH": ([], {"PYTHONPATH": "../lib:/absent"}, "app", [], {*APP, "lib/shared.py"}),
    "a program of any kind": (["./serve"], {}, "app", [], {*APP, "app/serve"}),
    "settings that a flag names": (["x", "--config=settings.yaml"], {}, "app", [], {*APP, "app/settings.yaml"}),
    "settings that a variable names": ([], {"CONFIG": "settings.yaml"}, "app", [], {*APP, "app/settings.yaml"}),
    "not what it writes": (["x", "--out", "result.json", "server.log"], {"STATE_FILE": "result.json"}, "app", [], APP),
    "nothing for inline code": (["python", "-c", "print('a.py')" * 999, "\0.py"], {}, None, [], set()),
}


@pytest.fixture
def project(tmp_path):
    for name in FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("1")
    return tmp_path


def code_in(project, command=(), env=(), cwd="app", mounts=()):
    words = [word.replace("{}", str(project)) for word in command]
    mounted = [project / each for each in mounts]
    return find_code(words, dict(env), project / (cwd or "app/pods/1"), mounted, pods=project / "app/pods")


@pytest.mark.parametrize(("command", "env", "cwd", "mounts", "expected"), CASES.values(), ids=list(CASES))
def test_what_counts_as_code(project, command, env, cwd, mounts, expected):
    digests = code_in(project, command, env, cwd, mounts).digests()

    assert {os.path.relpath(path, project) for path in digests} == expected


def test_an_edit_is_a_change_of_contents(project):
    code = code_in(project)
    before = code.digests()
    (project / "app/main.py").write_text("1")
    (project / "app/loop").symlink_to(project / "app")
    os.mkfifo(project / "app/pipe.py")
    assert code.digests() == before

    (project / "app/main.py").write_text("2")
    (project / "app/rules/prices.py").rename(project / os.fsdecode(b"app/caf\xe9.py"))
    edited = differences(before, code.digests())
    assert [Path(path).name for path in edited] == [os.fsdecode(b"caf\xe9.py"), "main.py", "prices.py"]


def test_bytecode_from_before_a_save_in_the_same_second_is_dropped(project):
    edited, untouched = project / "app/main.py", project / "app/rules/prices.py"
    compiled = [Path(py_compile.compile(source)) for source in (edited, untouched)]
    for path, milliseconds in ((untouched, 100), (compiled[0], 200), (compiled[1], 200), (edited, 300)):
        os.utime(path, ns=(0, milliseconds * 10**6))

    drop_stale_bytecode(code_in(project).digests())

    assert [path.exists() for path in compiled] == [False, True]


def test_a_huge_folder_is_cut_off_at_its_depths(project, monkeypatch):
    monkeypatch.setattr(code_files, "_MOST_ENTRIES", len(list((project / "app").iterdir())))

    assert list(code_in(project).digests()) == [str(project / "app/main.py")]


def test_a_container_that_has_run_two_versions_is_current_with_neither(project):
    code = code_in(project)
    for version in ("1", "2"):
        record_inputs(project, "server", Inputs(code, {"same.py": "0", "main.py": version}))

    recorded = recorded_inputs(project)["server"]
    assert recorded.code == code
    for version in ("1", "2"):
        assert differences(recorded.digests, {"same.py": "0", "main.py": version}) == {"main.py": version}
