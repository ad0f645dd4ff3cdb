import re

from graph.validation import GRAPH_PARSERS
from serving.api.model_loading import CopySettings
from tests.harness.shared import ROOT
from webhooks.annotations import PARSERS


def test_the_table_of_annotations_is_what_admission_knows():
    page = (ROOT / "docs/reference/configuration.md").read_text()
    rows = re.findall(r"^\| \[`(salver\.dev/[\w-]+)`\]\(([\w-]+\.md)#", page, re.MULTILINE)

    assert sorted(key for key, _ in rows) == sorted({*PARSERS, *GRAPH_PARSERS, *CopySettings.parsers()})
    assert [key for key, linked in rows if key not in (ROOT / "docs/reference" / linked).read_text()] == []
