import ctypes
import errno
import itertools
import os
import select
import shutil
import stat
import sys
from contextlib import suppress
from dataclasses import replace

import pytest

from reloader.certdir import CertDir, Layout
from reloader.errors import Reason, ReloaderError
from reloader.pki.pair import PartNames, read_pair
from tests.harness.webhook import Load


@pytest.fixture
def directory(tmp_path):
    return CertDir(tmp_path / "certs")


@pytest.fixture
def pairs(ca):
    return [read_pair(ca.issue().files) for _ in range(3)]


def visible(directory):
    """What a server that opens the files by name gets."""
    return {name: (directory.path / name).read_bytes() for name in ("tls.crt", "tls.key")}


def test_the_layout_is_the_kubelets_and_keeps_one_earlier_generation(directory, pairs):
    for pair in pairs:
        directory.publish(pair)

    assert str((directory.path / "tls.crt").readlink()) == "..data/tls.crt"
    generations = {(each / "tls.crt").read_bytes() for each in directory.path.glob("..2*")}
    assert generations == {pair.parts()["tls.crt"] for pair in pairs[1:]}
    assert visible(directory) == pairs[2].parts()


def test_a_directory_in_the_released_format_opens(directory, ca):
    """Built by hand, so that a change to the writer cannot move the format unnoticed."""
    leaf = ca.issue()
    leaf.write(directory.path / "..2026_01_02_03_04_05.0a1b2c3d")
    (directory.path / "..data").symlink_to("..2026_01_02_03_04_05.0a1b2c3d")
    for name in leaf.files:
        (directory.path / name).symlink_to(f"..data/{name}")

    assert directory.read().parts() == leaf.files


@pytest.mark.slow
def test_a_reader_that_resolves_data_once_never_sees_a_mismatch(directory, pairs):
    directory = replace(directory, mode=0o440)
    whole = [pair.parts() for pair in pairs]
    directory.publish(pairs[0])

    def foreign_reader():
        with suppress(FileNotFoundError):  # The generation was pruned, and the reader starts over.
            generation = directory.path / (directory.path / "..data").readlink()
            assert {name: (generation / name).read_bytes() for name in whole[0]} in whole
            assert stat.S_IMODE((generation / "tls.key").stat().st_mode) == 0o440

    def own_reader():
        assert directory.read_files() in whole

    with Load(foreign_reader, pause=0) as foreign, Load(own_reader, pause=0) as own:
        for pair in itertools.islice(itertools.cycle(pairs), 1000):
            directory.publish(pair)

    assert foreign.failures == own.failures == []
    assert min(foreign.count, own.count) > 100


def test_a_flip_wakes_a_watcher_of_the_old_files(directory, pairs):
    """As controller-runtime's certwatcher is."""
    directory.publish(pairs[0])
    libc, in_attrib = ctypes.CDLL(None), 0x4
    inotify = libc.inotify_init()
    assert libc.inotify_add_watch(inotify, bytes(directory.path / "tls.crt"), in_attrib) > 0

    directory.publish(pairs[1])

    assert select.select([inotify], [], [], 0)[0]
    os.close(inotify)


@pytest.mark.parametrize("layout", Layout)
def test_ca_crt_comes_and_goes_with_the_secret(directory, ca, layout):
    directory, files = replace(directory, layout=layout), ca.issue().files
    directory.publish(read_pair(files | {"ca.crt": ca.pem}))
    assert (directory.path / "ca.crt").read_bytes() == ca.pem

    directory.publish(read_pair(files))

    assert not os.path.lexists(directory.path / "ca.crt")


@pytest.mark.parametrize("layout", Layout)
@pytest.mark.parametrize("before", ["nothing", "ours", "ours with the same CA", "plain files"])
def test_a_ca_crt_of_the_users_is_left_alone_and_is_no_part_of_the_pair(directory, ca, pairs, layout, before):
    directory, own = replace(directory, layout=layout), directory.path / "ca.crt"
    directory.path.mkdir()
    if before == "ours with the same CA":
        directory.publish(replace(pairs[0], ca=(ca.parsed,)))
    if before == "plain files":
        ca.issue().write(directory.path)
    elif before != "nothing":
        directory.publish(pairs[0])
    own.write_bytes(ca.pem)
    own.chmod(directory.mode)

    for pair in pairs:
        directory.publish(pair)

        assert (own.is_symlink(), own.read_bytes()) == (False, ca.pem)
        assert (directory.read_files(), directory.is_tidy(pair)) == (pair.parts(), True)


@pytest.mark.parametrize(("first", "then"), list(itertools.permutations(Layout)))
def test_our_ca_crt_is_still_ours_in_the_other_layout(directory, ca, pairs, first, then):
    replace(directory, layout=first).publish(replace(pairs[0], ca=(ca.parsed,)))

    replace(directory, layout=then).publish(pairs[1])

    assert not os.path.lexists(directory.path / "ca.crt")


@pytest.mark.parametrize(("added_after", "is_kept"), [(0, False), (3600, True)])
def test_the_ca_crt_of_the_released_files_layout_goes_with_its_pair(
    directory, ca, pairs, added_after, is_kept
):
    """Built by hand: that release kept no record of what it wrote."""
    directory, files = replace(directory, layout=Layout.FILES), ca.issue().files | {"ca.crt": ca.pem}
    directory.path.mkdir()
    for name, content in files.items():
        (directory.path / name).write_bytes(content)
        (directory.path / name).chmod(directory.mode)
        os.utime(directory.path / name, (0, added_after if name == "ca.crt" else 0))
    assert ("ca.crt" in directory.read_files()) != is_kept

    directory.publish(pairs[0])

    assert (directory.path / "ca.crt").exists() == is_kept


def test_a_pipe_in_the_directory_does_not_block_a_reader(directory):
    directory.path.mkdir()
    for name in ("tls.crt", "tls.key", "ca.crt"):
        os.mkfifo(directory.path / name)

    with pytest.raises(ReloaderError, match="empty"):
        directory.read()


def test_the_files_layout_has_no_links_and_layouts_can_be_switched(directory, pairs):
    plain = replace(directory, layout=Layout.FILES)
    directory.publish(pairs[0])
    assert not plain.is_tidy(pairs[0])

    plain.publish(pairs[1])
    assert sorted(os.listdir(plain.path)) == ["..written_ca", "tls.crt", "tls.key"]  # noqa: PTH208
    assert (plain.is_tidy(pairs[1]), visible(plain)) == (True, pairs[1].parts())

    directory.publish(pairs[2])
    assert (directory.is_tidy(pairs[2]), visible(directory)) == (True, pairs[2].parts())


def test_modes_ignore_the_umask_and_the_group_bit_is_kept(tmp_path, pairs):
    tmp_path.chmod(0o2770)
    directory = CertDir(tmp_path / "a" / "b")
    umask = os.umask(0o077)
    try:
        directory.publish(pairs[0])
    finally:
        os.umask(umask)

    modes = [
        stat.S_IMODE((tmp_path / path).stat().st_mode) for path in ("a", "a/b", "a/b/..data", "a/b/tls.key")
    ]
    assert modes == [0o2755, 0o2755, 0o2755, 0o640]


def publish_and_die(directory, pair, at_call):
    """Publish in a child that vanishes, as under SIGKILL, at its Nth system call. True if it finished."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    calls = itertools.count()

    def die(_frame, event, function):
        is_system_call = event == "c_call" and getattr(function, "__module__", None) in ("posix", "io", "_io")
        if is_system_call and function.__name__ != "fspath" and next(calls) == at_call:
            os._exit(1)

    try:
        sys.setprofile(die)
        directory.publish(pair)
        sys.setprofile(None)
        os._exit(0)
    finally:
        os._exit(2)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("before", ["nothing", "ours", "plain files"])
@pytest.mark.slow
def test_a_kill_at_any_point_leaves_a_whole_pair_and_the_next_publish_tidies(tmp_path, pairs, before):
    old, new, later = pairs
    for at_call in range(1000):
        directory = CertDir(tmp_path / str(at_call))
        if before != "nothing":
            replace(directory, layout=Layout.SYMLINK if before == "ours" else Layout.FILES).publish(old)

        finished = publish_and_die(directory, new, at_call)

        if before != "nothing" or any((directory.path / name).exists() for name in new.parts()):
            assert visible(directory) in (old.parts(), new.parts()), f"killed at call {at_call}"
        directory.publish(later)
        assert directory.is_tidy(later)
        assert len(list(directory.path.iterdir())) <= 5
        if finished:
            break
    assert 20 < at_call < 999


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.slow
def test_a_crash_loop_piles_nothing_up(directory, pairs):
    directory.publish(pairs[0])
    for at_call in range(60):
        publish_and_die(directory, pairs[1], at_call)
        assert len(list(directory.path.glob("..2*"))) <= 3


@pytest.mark.parametrize("name", ["tls.crt", "..data", "..data_tmp"])
@pytest.mark.parametrize("debris", [os.mkdir, os.mkfifo, lambda path: path.symlink_to("/nowhere")])
def test_whatever_another_tool_left_under_our_names_is_replaced(directory, pairs, name, debris):
    directory.publish(pairs[0])
    (directory.path / name).unlink(missing_ok=True)
    debris(directory.path / name)
    (directory.path / "notes.txt").write_text("not ours")
    assert not directory.is_tidy(pairs[0])

    directory.publish(pairs[1])

    assert (visible(directory), directory.is_tidy(pairs[1])) == (pairs[1].parts(), True)
    assert (directory.path / "notes.txt").read_text() == "not ours"


def test_a_directory_that_was_removed_between_two_publishes_is_made_again(directory, pairs):
    directory.publish(pairs[0])
    shutil.rmtree(directory.path)

    directory.publish(pairs[1])

    assert visible(directory) == pairs[1].parts()


def test_a_second_writer_is_refused_until_the_first_lets_go(directory):
    with directory.locked(), pytest.raises(ReloaderError) as refusal, directory.locked():
        pass
    assert refusal.value.reason is Reason.LOCKED
    with directory.locked():
        pass


def test_publishes_that_keep_failing_at_the_flip_pile_nothing_up(directory, pairs, monkeypatch):
    def no_inode_left(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    directory.publish(pairs[0])
    monkeypatch.setattr(os, "symlink", no_inode_left)

    for _ in range(5):
        with pytest.raises(ReloaderError, match="No space left"):
            directory.publish(pairs[1])

    assert len(list(directory.path.glob("..2*"))) <= 3
    assert directory.read() == pairs[0]


@pytest.mark.parametrize("layout", Layout)
@pytest.mark.parametrize("name", ["cert", "key", "ca"])
def test_a_folder_under_one_of_the_pairs_names_is_refused_and_left_whole(directory, ca, layout, name):
    directory = replace(directory, layout=layout, names=PartNames("cert", "key", "ca"))
    paths = ca.write(directory.path / name)

    with pytest.raises(ReloaderError, match=f"/{name} is a folder.*move it"):
        directory.publish(read_pair(ca.issue().files | {"ca.crt": ca.pem}))

    assert [path.read_bytes() for path in paths] == [ca.pem, ca.key_pem]
    assert [entry.name for entry in directory.path.iterdir()] == [name]


@pytest.mark.parametrize("layout", Layout)
def test_a_folder_under_the_cas_name_is_no_obstacle_to_a_pair_with_no_ca(directory, ca, pairs, layout):
    directory = replace(directory, layout=layout, names=PartNames(ca="ca"))
    _, key = ca.write(directory.path / "ca")

    for pair in pairs:
        directory.publish(pair)

    assert (directory.read(), key.read_bytes()) == (pairs[2], ca.key_pem)


@pytest.mark.parametrize("layouts", list(itertools.product(Layout, repeat=2)), ids="-".join)
def test_two_pairs_under_different_names_share_a_directory(directory, ca, layouts):
    """Only the server's has a CA, and both would call that `ca.crt`."""
    server, client = (
        replace(directory, layout=layout, names=PartNames(f"{stem}.crt", f"{stem}.key"))
        for stem, layout in zip(("server", "client"), layouts, strict=True)
    )
    expected = {}
    for writer, more in [(server, {"ca.crt": ca.pem}), (client, {})] * 3:
        pair = read_pair(ca.issue().files | more)

        writer.publish(pair)

        expected |= pair.parts(writer.names)
        assert {path.name: path.read_bytes() for path in directory.path.glob("[!.]*")} == expected
        assert (writer.read_files(), writer.is_tidy(pair)) == (pair.parts(writer.names), True)
