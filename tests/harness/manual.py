"""The manual's pages, and the snippets in them."""

import re

from tests.harness.cluster import ROOT

README = ROOT / "README.md"
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("benchmarks/*.md")]


def snippets(page, *languages, under=None):
    """All those of a page, or those `under` one of its headings."""
    text = page.read_text()
    if under:
        text = text.split(f"\n## {under}\n")[1].split("\n## ")[0]
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
