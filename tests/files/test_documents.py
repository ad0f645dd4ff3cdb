"""Users' files read as kubectl reads them, or are refused with their place and cause."""

import codecs
import json
import subprocess

import pytest

from salver.files.documents import read_documents
from salver.files.writing import to_yaml
from salver.local.binaries import CLUSTER
from serving.yaml.position import FileError

HEAD = "apiVersion: v1\nkind: Thing\nmetadata:\n  name: café\n"
THING = {"apiVersion": "v1", "kind": "Thing", "metadata": {"name": "café"}}
AS_JSON = json.dumps(THING, indent="\t")


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "in.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_documents([path])

    return read


SAVED = {
    "byte order mark": (codecs.BOM_UTF8 + HEAD.encode(), 1),
    "CRLF": (HEAD.replace("\n", "\r\n"), 1),
    "UTF-16 from PowerShell": (HEAD.replace("\n", "\r\n").encode("utf-16"), 1),
    "UTF-16 big-endian": (codecs.BOM_UTF16_BE + HEAD.encode("utf-16-be"), 1),
    "UTF-16 without a mark": (HEAD.encode("utf-16-le"), 1),
    "UTF-32": (HEAD.encode("utf-32"), 1),
    "empty documents": (f"---\n# nothing\n---\n{HEAD}---\n---\n{HEAD}...\n", 2),
    "joined files with marks": (f"\ufeff{HEAD}---\n\ufeff{HEAD}", 2),
    "joined UTF-16 files": (f"{HEAD}---\n".encode("utf-16") * 2, 2),
    "joined JSON files with marks": (f"{AS_JSON}\n".encode("utf-8-sig") * 2, 2),
    "JSON with tabs": (AS_JSON, 1),
    "JSON objects in a row": (f"{AS_JSON}\n{AS_JSON}\n", 2),
    "a List": (json.dumps({"apiVersion": "v1", "kind": "List", "items": [THING] * 3}), 3),
}


@pytest.mark.parametrize(("content", "count"), SAVED.values(), ids=list(SAVED))
def test_reads_like_a_clean_file(read, content, count):
    assert [document.object for document in read(content)] == [THING] * count


def test_values_agree_with_kubectl(read):
    scalars = (
        "yes No ON off y N TRUE tRue ~ null Null 010 0o17 0x1F 0b11 09 1_000 +5 -0 1.0 1.10 .5 5. 1e3 1E-2 1e 0.5.1 "
        "1:30 2024-01-02 2024-01-02T03:04:05Z 1Gi 0x 1e999 = '1' \"yes\""
    )
    text = (
        f"{HEAD}spec:\n  list:\n{''.join(f'  - {scalar}{chr(10)}' for scalar in scalars.split())}"
        "  tagged: [!!str 1, !!int '2', !!binary aGk=, !other 3]\n"
        "  keys: {1: a, on: b, 1.5: c}\n"
        "  base: &base {a: 1, b: 2}\n"
        "  more: &more {b: 3, c: 4}\n"
        "  merged: {a: 0, <<: [*base, *more], c: 5}\n"
        "  flow: {image: a/b:1.0, url: http://c:80/d, args: [serve --on :80, 1:30, e::f, 'g:h', {\"i\":1}]}\n"
        "  tab:\t1\n"
        "  text: |\n    yes\n"
    )
    command = [CLUSTER.fetch() / "kubectl", "label", "--local", "-f", "-", "-o", "json", "seen=yes"]
    expected = json.loads(subprocess.run(command, input=text, text=True, capture_output=True, check=True).stdout)

    [document] = read(text)

    assert json.dumps(document.object["spec"], sort_keys=True) == json.dumps(expected["spec"], sort_keys=True)


def test_a_url_may_stand_unquoted_in_braces(read):
    [document] = read(f"{HEAD}spec: {{uri: https://a:1/b?c=d, port: 1}}\n")
    assert document.object["spec"] == {"uri": "https://a:1/b?c=d", "port": 1}
    assert document.position("spec.port")[1:] == (5, 32)


def test_what_is_written_reads_back_the_same(read):
    texts = ["y", "1e3", "09", "1:30", "2024-01-02", "=", "", "a: b", "a\n\n", "é😀"]
    obj = THING | {"spec": [*texts, 1e-07, None, {}]}
    written = to_yaml([obj, obj])
    assert [document.object for document in read(written)] == [obj, obj]
    assert written.startswith("apiVersion: v1\nkind: Thing\n")
    assert '- "y"\n- "1e3"\n- "09"\n- \'1:30\'\n- \'2024-01-02\'\n' in written


def test_aliases_give_separate_values(read):
    [document] = read(f"{HEAD}a: &shared {{x: 1}}\nb: *shared\n")
    document.object["a"]["x"] = 2
    assert document.object["b"] == {"x": 1}


def test_finds_a_field_or_its_nearest_ancestor(read):
    [document] = read(f"{HEAD}  labels: {{a.b/c: d}}\nspec:\n  env:\n  - name: A\n  - name: B\n")
    paths = ["metadata.labels[a.b/c]", "spec.env[1]", "spec.env[1].value", "spec.other", ""]
    assert [document.position(path)[1:] for path in paths] == [(5, 12), (9, 5), (9, 5), (6, 1), (1, 1)]


BOMB = HEAD + "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
REFUSED = {
    "tabs": (HEAD + "spec:\n\ta: 1\n", "6:1: .*not tabs"),
    "non-breaking spaces": (HEAD.replace("  ", "\xa0\xa0"), "4:1: .*non-breaking"),
    "a non-breaking space after a key": (HEAD.replace("kind: ", "kind:\xa0"), "2:1: .*non-breaking"),
    "a code fence": (f"```yaml\n{HEAD}```\n", "1:1: is a Markdown code fence"),
    "a comment in JSON": (AS_JSON.replace("{", "{\n// ours", 1), "2:1: JSON has no comments"),
    "Windows-1252": (HEAD.encode("cp1252"), "4:12: the byte 0xe9 is not UTF-8"),
    "Windows-1252 after a mark": (codecs.BOM_UTF8 + HEAD.encode("cp1252"), "4:12: the byte 0xe9 is not UTF-8"),
    "UTF-16 cut short": (HEAD.encode("utf-16")[:-1], "4:13: the byte 0x0a is not UTF-16"),
    "a binary file": (b"PK\x03\x04\0\0", "1:3: .*U\\+0003"),
    "a control character": (HEAD + "a: \x1a", "5:4: .*U\\+001A"),
    "a late control character": (HEAD + "a: {b: c:d}\n#" + " " * 20000 + "\n\x1a", "7:1: .*U\\+001A"),
    "a mistake after a colon in braces": (HEAD + "a: {b: c:d, e: [f}\n", "5:18: .*expected ',' or ']'"),
    "a forgotten separator": (HEAD + HEAD, "5:1: apiVersion is given twice, first on line 1"),
    "an unrendered template": (HEAD + "a: {{ .Values.a }}\n", "5:5: .*render the template"),
    "an open quote": (HEAD + "a: 'b\nc: d\n", "starts on line 5"),
    "an unknown anchor": (HEAD + "a: *b\n", r"5:4: \*b refers to no anchor"),
    "an anchor inside itself": (HEAD + "a: &a [*a]\n", r"\*a refers to no anchor"),
    "an alias bomb": (BOMB, "aliases expand to over 8 MiB"),
    "deep nesting": (HEAD + "a: " + "[" * 500, "nested more than 100 deep"),
    "infinity": (HEAD + "a: .inf\n", "5:4: .inf is not a number"),
    "a bare list": (json.dumps([THING]), "1:1: is a list"),
    "no kind": ("apiVersion: v1\n", "needs kind"),
    "no name": ("apiVersion: v1\nkind: Thing\n", "the Thing has no metadata.name"),
    "a number for a name": (HEAD.replace("café", "2024"), "4:3: metadata.name must be text"),
    "nothing": ("# soon\n", "has no objects"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=list(REFUSED))
def test_refusal_names_place_and_cause(read, content, message):
    with pytest.raises(FileError, match=message):
        read(content)


def test_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.yaml").open("wb") as file:
        file.truncate(100 << 20)
    with pytest.raises(FileError, match="is over 16 MiB"):
        read_documents([tmp_path])


def test_folder_gives_its_manifests_in_order(tmp_path):
    for name in ("b.yml", "a.JSON", "notes.txt", "kustomization.yaml", "inner/c.yaml", ".git/d.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(AS_JSON)

    def names(**options):
        return [document.source.path.name for document in read_documents([tmp_path], **options)]

    assert names() == ["a.JSON", "b.yml"]
    assert names(recursive=True) == ["a.JSON", "b.yml", "c.yaml"]
