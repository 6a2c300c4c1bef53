import os
from pathlib import Path

import pytest

from reloader.tls.contexts import as_file


@pytest.mark.parametrize("has_the_call", [True, False], ids=["as built", "as conda-forge builds Python"])
def test_a_key_is_handed_to_openssl_in_memory_and_no_child_inherits_it(monkeypatch, has_the_call):
    if not has_the_call:
        monkeypatch.delattr(os, "memfd_create", raising=False)

    with as_file(b"key") as path:
        assert Path(path).read_bytes() == b"key"
        assert str(Path(path).resolve()).startswith("/memfd:")
        assert not os.get_inheritable(int(Path(path).name))
