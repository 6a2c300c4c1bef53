"""The manual's pages, and the snippets in them."""

import re
import shlex

from tests.harness.cluster import ROOT

README = ROOT / "README.md"
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("benchmarks/*.md")]


def section(page, heading):
    """Return the text from a heading of any level to the next heading."""
    _, text = re.split(rf"^##+ {re.escape(heading)}\n", page.read_text(), flags=re.MULTILINE)
    return text.split("\n##")[0]


def snippets(page, *languages, under=None):
    """Return the code blocks of a page, or those `under` one of its headings."""
    text = section(page, under) if under else page.read_text()
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def as_one_session(page, heading, patience):
    """Return the commands under a heading as one bash script.

    A `text` block shows what the commands above it print, with `…` for whatever is left out. Those commands
    are repeated until they print it, as a reader would repeat them.
    """
    script = ["trap 'kill $(jobs -p) 2> /dev/null || true' EXIT"]
    text = section(page, heading)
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
