"""Print pip constraints: each package at its lower bound in pyproject.toml, or as in constraints.txt."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
#: The last Flask that takes our oldest click, and its Werkzeug.
FOR_OLDEST_CLICK = ["flask==2.2.5", "werkzeug==2.2.3"]


def package(requirement: str) -> str:
    return re.split("[<>=]", requirement)[0].lower().replace("_", "-")


project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
pins = {package(line): line for line in (ROOT / "constraints.txt").read_text().splitlines()}
for requirement in project["dependencies"] + project["optional-dependencies"]["test"]:
    if bound := re.search(r">=([\w.]+)", requirement):
        pins[package(requirement)] = f"{package(requirement)}=={bound[1]}"
    elif requirement in project["dependencies"]:
        raise SystemExit(f"pyproject.toml: {requirement} has no lower bound; give it one with >=")
pins |= {package(pin): pin for pin in FOR_OLDEST_CLICK}
print(*pins.values(), sep="\n")
