"""The Debian packages that the root tests need, fetched on first use.

Servers are unpacked into the cache and not installed: installing one would start it as a service, and
Debian's containerd would displace Docker's.
"""

import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from tests.harness.tools import CACHE

SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def run(*command, **options):
    """Run a program to its end, and return its output. A failure shows the end of what it wrote."""
    words = [str(each) for each in command]
    done = subprocess.run(words, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"`{' '.join(words)}` failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done.stdout


def system_environment():
    """Debian's own programs, whatever else is on the caller's PATH."""
    return os.environ | {"PATH": SYSTEM_PATH, "DEBIAN_FRONTEND": "noninteractive"}


def install(*packages):
    """For tools and libraries, which bring no service."""
    if missing := [package for package in packages if not _is_installed(package)]:
        _apt_get("install", "--no-install-recommends", "--no-remove", *missing)


def unpacked(package):
    """The folder that holds a package's files, as `/` would. Its libraries are the caller's to `install`."""
    folder = CACHE / "debian" / package
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            _apt_get("download", package, cwd=scratch)
            run("dpkg-deb", "--extract", *Path(scratch).glob("*.deb"), f"{scratch}/files")
            Path(scratch, "files").rename(folder)
    return folder


def program(name, *packages):
    """A program's path, in the first of these packages that has it."""
    for package in packages or [name]:
        for folder in SYSTEM_PATH.split(":"):
            if (path := unpacked(package) / folder.lstrip("/") / name).exists():
                return path
    raise AssertionError(f"{name} is in none of the Debian packages {packages or name}")


def _is_installed(package):
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}", package]
    return subprocess.run(query, capture_output=True, text=True).stdout.startswith("installed")


def _apt_get(*arguments, **options):
    _update()
    patient = "-o", "Acquire::Retries=3", "-o", "DPkg::Lock::Timeout=300"
    run("apt-get", "--yes", *patient, *arguments, env=system_environment(), **options)


@cache
def _update():
    # An unrelated source that is down fails this, and does no harm. A package that we lack fails by name.
    subprocess.run(["apt-get", "update"], env=system_environment(), check=False)
