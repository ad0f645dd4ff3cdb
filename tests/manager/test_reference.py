from salver import reference
from tests.harness.shared import ROOT


def test_the_reference_page_is_up_to_date():
    page = (ROOT / "docs/reference/flags.md").read_text()
    assert page == reference.render(), "run: python -m salver.reference > docs/reference/flags.md"
