"""The manual's pages, and the snippets in them."""

import re
import shlex

from tests.harness.cluster import ROOT

README = ROOT / "README.md"
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("benchmarks/*.md")]


def snippets(page, *languages, under=None):
    """All those of a page, or those `under` one of its headings."""
    text = page.read_text()
    if under:
        text = text.split(f"\n## {under}\n")[1].split("\n## ")[0]
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def as_one_session(page, steps, patience):
    """The commands of a tutorial's numbered `steps`, as one bash script.

    A `text` block shows what the commands above it print, with `…` for whatever is left out. Those commands
    are repeated until they print it, as a reader would repeat them.
    """
    script = ["trap 'kill $(jobs -p) 2> /dev/null || true' EXIT"]
    for step in steps:
        text = page.read_text().split(f"\n## {step}. ")[1].split("\n## ")[0]
        for commands, shown in re.findall(r"```sh\n(.*?)```(?:\s+```text\n(.*?)```)?", text, re.DOTALL):
            script.append(_until_it_prints(commands, shown, patience) if shown else commands)
    return "\n".join(script)


def _until_it_prints(commands, shown, patience):
    pattern = "*".join(shlex.quote(part.strip()) for part in re.split("[…\n]", shown))
    return f"""
deadline=$((SECONDS + {patience}))
until printed=$(exec 2>&1; {commands}); [[ $printed == *{pattern}* ]]; do
  if ((SECONDS > deadline)); then echo "$printed"; exit 1; fi
  sleep 1
done
"""
