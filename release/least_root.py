"""Copy what the command needs of this Debian system into a folder, which becomes the whole image.

The Dockerfile runs it with the Python of the venv that the project is installed in.
"""

import os
import py_compile
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from importlib.util import cache_from_source
from pathlib import Path

VENV = Path(sys.prefix)
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
#: Name lookups, the public CAs for a kubeconfig that names none, and what tells a scanner the distribution.
SYSTEM = "/etc/nsswitch.conf", "/etc/ld.so.cache", "/usr/lib/ssl", "/etc/ssl/certs", "/etc/os-release"
#: Kubernetes ignores the group in the Dockerfile's USER. It takes the one in /etc/passwd, and else root's.
ACCOUNTS = {"passwd": "nonroot:x:65532:65532::/:/sbin/nologin\n", "group": "nonroot:x:65532:\n"}
#: Small parts of the C library that any wheel may link to, such as one in an image that starts from ours.
LIBC_STUBS = "libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1"
#: Parts of the standard library: pip and what installs it, the tests, and terminals, databases and archives.
UNUSED = (
    *("site-packages", "ensurepip", "venv", "distutils", "lib2to3", "config-*", "pydoc_data"),
    *("test", "_test*", "_ctypes_test*", "xx*", "_xx*"),
    *("idlelib", "tkinter", "_tkinter*", "turtle*", "curses", "_curses*", "readline*"),
    *("sqlite3", "_sqlite3*", "dbm", "_dbm*", "_gdbm*", "nis.*"),
    *("bz2.py", "_bz2*", "lzma.py", "_lzma*"),
)
#: What wheels bring for type checkers, compilers and their own developers.
UNUSED_IN_WHEELS = (
    "*.pyi",
    "*.pyx",
    "*.pxd",
    "*.pxi",
    "*.h",
    "*_test.py",
    "test_*",
    "_testcapi*",
    "CHANGELOG.md",
)
#: Our package keeps its source for tracebacks, and its docstrings for `--help`.
OWN_PACKAGE = Path(sysconfig.get_path("purelib"), "reloader")


def main(root: Path) -> None:
    python = [*tree(VENV, without=UNUSED_IN_WHEELS), *tree(STANDARD_LIBRARY, without=UNUSED)]
    binaries = [Path(sys.executable), *(path for path in python if path.suffix == ".so")]
    system = [path for name in SYSTEM for path in tree(Path(name))]
    libraries = libraries_of(binaries)
    stubs = [path.with_name(name) for path in libraries if path.name == "libc.so.6" for name in LIBC_STUBS]
    copied = {file for path in [*python, *libraries, *stubs, *system] for file in copy(path, root)}
    for package in packages_with(copied):
        record(package, root)
    for name, entry in ACCOUNTS.items():
        (root / "etc" / name).write_text(entry)
    (root / "tmp").mkdir()
    (root / "tmp").chmod(0o1777)
    output_of("strip", "--strip-unneeded", *(root / VENV.relative_to("/")).rglob("*.so"))
    for folder in (VENV, STANDARD_LIBRARY):
        for source in tree(folder):
            compile_copy(source, root)


def tree(path: Path, without: Iterable[str] = ()) -> Iterator[Path]:
    """Yield the files and links below a path, but for those whose name or folder matches a pattern."""
    if any(fnmatch(path.name, pattern) for pattern in ("__pycache__", *without)) or not path.exists():
        return
    if path.is_dir() and not path.is_symlink():
        for child in path.iterdir():
            yield from tree(child, without)
    else:
        yield path


def libraries_of(binaries: Iterable[Path]) -> set[Path]:
    listing = output_of("ldd", *binaries)
    if missing := re.findall(r"(\S+) => not found", listing):
        raise SystemExit(f"the base image lacks {', '.join(sorted(set(missing)))}; install that in it")
    return set(map(Path, re.findall(r"(/\S+) \(0x", listing)))


def copy(path: Path, root: Path) -> Iterator[Path]:
    """Copy a file with each link on the way to it, so that the same path finds it. Yields what is new."""
    here = Path("/")
    for part in path.parts[1:]:
        here = Path(os.path.normpath(here / part))
        there = root / here.relative_to("/")
        is_new = not os.path.lexists(there)
        if here.is_symlink():
            if is_new:
                there.symlink_to(here.readlink())
                yield from copy(here.parent / here.readlink(), root)
            here = here.resolve()
        elif here.is_dir():
            there.mkdir(parents=True, exist_ok=True)
        elif is_new:
            shutil.copy2(here, there)
            yield here


def packages_with(files: set[Path]) -> Iterator[str]:
    for listing in Path("/var/lib/dpkg/info").glob("*.list"):
        owned = map(Path, listing.read_text().splitlines())
        if any(path.parent.resolve() / path.name in files for path in owned):
            yield listing.stem


def record(package: str, root: Path) -> None:
    """Keep its licence, and its entry where syft and vulnerability scanners look in an image with no dpkg."""
    name = package.partition(":")[0]
    entry = root / "var/lib/dpkg/status.d" / name
    entry.parent.mkdir(parents=True, exist_ok=True)
    entry.write_text(output_of("dpkg-query", "--status", package))
    for licence in tree(Path("/usr/share/doc", name, "copyright")):
        list(copy(licence, root))


def compile_copy(source: Path, root: Path) -> None:
    """Compile a module now, since a pod's root file system is read-only and cannot cache the bytecode.

    The standard library and the dependencies keep only their bytecode, as `python -OO` compiles it.
    """
    copied = root / source.relative_to("/")
    if source.suffix != ".py" or not os.path.lexists(copied):
        return
    is_ours = source.is_relative_to(OWN_PACKAGE)
    py_compile.compile(
        str(source),
        # Bytecode is imported without its source only if it lies in the source's place.
        cfile=cache_from_source(str(copied)) if is_ours else str(copied.with_suffix(".pyc")),
        doraise=True,
        optimize=0 if is_ours else 2,
        invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
    )
    if not is_ours:
        copied.unlink()


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


if __name__ == "__main__":
    main(Path(sys.argv[1]))
