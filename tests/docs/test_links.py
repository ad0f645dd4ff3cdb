"""The manual hangs together."""

import re
from urllib.parse import urldefrag

from tests.harness.manual import Page
from tests.harness.shared import ROOT

PAGES = {path: Page.parse(path.read_text()) for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}


def targets(path):
    """Each link within the project, as written and as a file and an anchor."""
    for link in PAGES[path].links:
        if "://" not in link:
            file, anchor = urldefrag(link)
            yield link, (path.parent / file).resolve() if file else path, anchor


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{path.relative_to(ROOT)}: {link}"
        for path in PAGES
        for link, file, anchor in targets(path)
        if not file.exists() or (anchor and anchor not in PAGES[file].anchors)
    ]
    assert not broken, "\n".join(broken)


def test_the_contents_name_every_page():
    contents = ROOT / "docs/README.md"
    assert set(PAGES) - {file for _, file, _ in targets(contents)} - {contents, ROOT / "README.md"} == set()


def test_the_pages_that_examples_and_manifests_name_exist():
    files = [*ROOT.glob("examples/*.*"), *ROOT.glob("manifests/**/*.yaml")]
    named = {page for file in files for page in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text())}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []
