"""The generated tables are current, and links lead somewhere."""

import re

import pytest

from docs import generate_reference
from tests.harness.cluster import ROOT
from tests.harness.manual import PAGES


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_tables_of_settings_and_metrics_are_current():
    assert generate_reference.PAGE.read_text() == generate_reference.current_page(), "run `make reference`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked)


def test_the_pages_that_messages_and_comments_name_exist():
    folders = "reloader", "helm", "examples"
    files = (path for folder in folders for path in (ROOT / folder).rglob("*"))
    texts = (path.read_text() for path in files if path.suffix in (".py", ".yaml", ".tpl", ".txt"))
    links = {link for text in texts for link in re.findall(r"(docs/[\w-]+\.md)#?([\w-]*)", text)}

    assert links
    for page, anchor in links:
        assert not anchor or anchor in anchors(ROOT / page), (page, anchor)
        assert (ROOT / page).exists(), page
