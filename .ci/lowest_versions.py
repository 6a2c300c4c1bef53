"""Print pip constraints: each direct dependency at its lower bound, and the rest as in constraints.txt."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def package(requirement: str) -> str:
    return re.split("[<>=]", requirement)[0].lower().replace("_", "-")


pins = {package(line): line for line in (ROOT / "constraints.txt").read_text().splitlines()}
for requirement in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]:
    if not (bound := re.search(r">=([\w.]+)", requirement)):
        raise SystemExit(f"pyproject.toml: {requirement} has no lower bound; give it one with >=")
    pins[package(requirement)] = f"{package(requirement)}=={bound[1]}"
print(*pins.values(), sep="\n")
