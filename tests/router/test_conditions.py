import json
import re
from fnmatch import fnmatchcase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graph.conditions.document import read_json
from graph.conditions.errors import NotJson
from graph.conditions.evaluate import compile_path
from graph.conditions.glob import Glob
from graph.conditions.lint import condition_warnings, data_warnings
from graph.conditions.parse import PathError, parse_path
from graph.conditions.scan import scan
from graph.conditions.values import json_kind
from graph.conditions.work import WINDOW, Work


class Unhurried(Work):
    def pause(self):
        pass

    wait_for_memory = pause


def find(path, document, read=read_json):
    found = compile_path(parse_path(path))(read(document, Unhurried()))
    return json.loads(found.encode(2**30)) if found else MISSING


DOCUMENT = b""" {
  "source": "client", "off": false, "nothing": null, "a.b": 1, "big": 12345678901234567890123, "@type": "x",
  "text": "{\\"inner\\": 7}",
  "instances": [
    {"intval": 5, "strval": "blue", "modelId": 1, "data": 0.7, "ok": true, "tags": ["x"]},
    {"intval": 20, "strval": "a-red-server-1", "modelId": "2", "ok": "false", "tags": ["y", "z"]}
  ],
  "predictions": ["dog", 3, {"class": "news"}]
}"""
MISSING = object()

FOUND = {
    "source": "client",
    "off": False,
    "nothing": None,
    "absent": MISSING,
    "source.deeper": MISSING,
    r"a\.b": 1,
    "@type": "x",
    "big": 12345678901234567890123,
    "sou*": "client",
    "s?urce": "client",
    "*.1.intval": 20,
    "predictions.0": "dog",
    "predictions.9": MISSING,
    "predictions.#": 3,
    "instances.#.intval": [5, 20],
    "instances.#.intval|1": 20,
    "[@this].#(source==client).off": False,
    "[@this].#(source==server)": MISSING,
    '[@this].#(predictions.0=="dog").off': False,
    '[@this].#(predictions.2.class = "news").off': False,
    "[@this].#(instances.0.data>0.9)": MISSING,
    "[@this].#(instances.0.data<=0.7).off": False,
    "[@this].#(instances.0.data>0.5 && instances.0.data<=0.9).off": False,
    "[@this].#(instances.0.data>0.5 && instances.0.data<=0.6)": MISSING,
    "instances.#(intval==1 || intval==20).intval": 20,
    "instances.#(intval>10).intval": 20,
    "instances.#(intval>word).intval": 5,
    "instances.#(intval>100)#": [],
    "instances.#(intval>1)#.intval": [5, 20],
    "instances.#(strval%*red-server*).intval": 20,
    "instances.#(strval%red-server)": MISSING,
    'instances.#(strval!%"b*").intval': 20,
    "instances.#(strval<b).intval": 20,
    'instances.#(modelId=="1").intval': 5,
    "instances.#(modelId==2).intval": 20,
    "instances.#(data).intval": 5,
    "instances.#(data!=0.7)": MISSING,
    "instances.#(tags!=x)": MISSING,
    "instances.#(ok==true).intval": 5,
    "instances.#(ok==~false).intval": 20,
    "instances.#(data==~null).intval": 20,
    "instances.#(data!=~*).intval": 20,
    'instances.#(tags.#(=="z")).intval': 20,
    'instances.#(strval=="a)b.c|d")': MISSING,
    "predictions.#(==3)": 3,
    "predictions.#(>2)": "dog",
    "predictions.#[==dog]": "dog",
    "{ .input.userId == 1 }": {},
    '{source,"first":predictions.0,"n":!1}': {"source": "client", "first": "dog", "n": 1},
    "[off,absent,source]": [False, "client"],
    "instances.#.tags|@flatten|@reverse": ["z", "y", "x"],
    "predictions.2.@keys": ["class"],
    "text.@fromstr.inner": 7,
}


SPREAD = re.sub(rb"(?<=[\[,])(?=\s)", b" " * WINDOW, DOCUMENT.strip())
"""Its containers are longer than a window, so they are scanned, and read in parts."""


@pytest.mark.parametrize(("path", "expected"), FOUND.items(), ids=list(FOUND))
def test_what_a_path_finds(path, expected):
    assert [find(path, DOCUMENT), find(path, DOCUMENT.strip()), find(path, SPREAD, scan)] == [expected] * 3


RECORDS = [{"id": index, "note": 'a, {"id": ]', "tags": [{"id": -1}, {"id": -2}]} for index in range(1500)]
TEXT = 'é😀\\"' * 12_000 + "end"
WIDE = {"records": RECORDS, "numbers": list(range(20_000)), "text": TEXT, "inner": json.dumps(RECORDS)}
WIDE |= {f"key{index}": index for index in range(5000)}
WIDE_FOUND = {
    "records.#": 1500,
    "records.1499.id": 1499,
    "records.1500": MISSING,
    "records.#(id>1400).id": 1401,
    "records.#(id<0)": MISSING,
    "records.#.id|@reverse": list(range(1499, -1, -1)),
    "records.@join.id": 1499,
    "numbers.#": 20_000,
    "numbers.19999": 19_999,
    "numbers.#(>19000)": 19_001,
    "key4999": 4999,
    "key0": "repeated",
    "ke?0": "repeated",
    "key5000": MISSING,
    "@keys.#": 5004,
    "text": TEXT,
    "text.@tostr.@fromstr": TEXT,
    '[@this].#(text%"é*😀??end").key1': 1,
    '[@this].#(text%"*end?")': MISSING,
    "[@this].#(text>é).key1": 1,
    "inner.@fromstr.1499.id": 1499,
}


@pytest.mark.parametrize("style", [{}, {"ensure_ascii": False, "indent": 1}], ids=["escaped", "indented"])
def test_what_paths_find_in_values_of_many_windows(style):
    document = read_json(json.dumps(WIDE, **style).encode()[:-1] + b', "k\\u0065y0": "repeated"}', Unhurried())
    assert {path: find(path, document, lambda *_: document) for path in WIDE_FOUND} == WIDE_FOUND


REFUSED = {
    "": "the path is empty",
    "a.#(b==1": "a closing ')' is missing",
    "a.#(b==1))": "')' closes nothing",
    'a.#(b=="x)': "a quote is never closed",
    "a.#()": "is empty",
    "a.#(b==1 &&)": "is empty",
    "a.#(b!1)": "'!' is not an operator",
    "[a]==1": "unexpected '==1' after a closing bracket",
    "@dig:a": "not supported",
    "[" * 40 + "]" * 40: "nested more than 16 deep",
    "a." * 100: "more than 64 parts",
    "a" * 5000: "longer than 4096",
}


@pytest.mark.parametrize(("path", "cause"), REFUSED.items(), ids=[path[:20] for path in REFUSED])
def test_mistakes_are_refused(path, cause):
    with pytest.raises(PathError) as refusal:
        parse_path(path)
    assert cause in str(refusal.value)


WARNED = {
    "{ .input.userId == 1 }": "is always true",
    "[a]": "is always true",
    "true": "looks for a key named true; for a branch that is always taken, write '@this'",
    "False": "looks for a key named False",
    "a.#(b==1)#": "is always true for an array",
    "a.#(b)==1": "'==1' after a query, which is ignored",
    "a && b": "work only inside",
    "a || b": "work only inside",
    "a==1": "has an operator in its name",
    "$.a": "a key named $",
    "a.#(b>1 && b<3)": "needs Salver's router",
    "a.#(b=='x')": "single quotes",
    "a.#(b==~yes)": "never matches",
}


@pytest.mark.parametrize(("path", "words"), WARNED.items())
def test_doubtful_conditions_get_one_warning(path, words):
    [warning] = condition_warnings(path)
    assert words in warning


@pytest.mark.parametrize("path", ["@this", "0", "[@this].#(a==1)", 'a.#(b%"*=*")'])
def test_sound_conditions_get_none(path):
    assert condition_warnings(path) == []


def test_data_warnings():
    assert data_warnings("$response") == []
    assert "needs Salver's router" in data_warnings("$response.predictions")[0]
    assert "gets the node's input" in data_warnings("response")[0]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(0, len(DOCUMENT)), st.integers(0, 1), st.sampled_from([b"", *(bytes([c]) for c in b',:"[]{}\\ 1')]))
def test_a_scan_accepts_just_what_one_call_does(at, removed, added):
    document = DOCUMENT[:at] + added + DOCUMENT[at + removed :]
    try:
        kind = scan(document, Unhurried()).kind
    except NotJson:
        kind = None
    assert kind == json_kind(document)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("ab*?", max_size=6), st.lists(st.text("ab", max_size=3), max_size=4))
def test_a_glob_matches_however_the_text_is_cut(pattern, pieces):
    glob, text = Glob(pattern), "".join(pieces)
    assert glob.matches_pieces(pieces, Unhurried()) == glob.matches(text, Unhurried()) == fnmatchcase(text, pattern)


@pytest.mark.parametrize("length", [2000, 10_000])
def test_a_glob_does_not_backtrack_without_end(length):
    assert not Glob("*a" * 30 + "*b").matches("a" * length, Unhurried())


TOKENS = [*'.|#()[]{}",:!=<>%*?\\~ 0', "instances", "intval", "@this", "@keys", "@join", "&&", "#(", ")#", "\n"]


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(st.sampled_from(TOKENS), max_size=10).map("".join))
def test_any_text_is_refused_or_finds_valid_json(text):
    if any("does not parse" in warning for warning in condition_warnings(text)):
        return
    found = compile_path(parse_path(text))(read_json(DOCUMENT, Unhurried()))
    assert found is None or json_kind(found.encode(2**30))
