"""The first rule, clause by clause: who a switch waits for, and how its time is kept."""

import copy
from dataclasses import replace

import pytest
from cryptography.x509 import SubjectAlternativeName

from reloader.errors import Fault, Reason
from reloader.issuer.config.definitions import Name
from reloader.issuer.stored.signer_secret import REQUEST
from reloader.kube.cabundles import Reference
from tests.harness import certs
from tests.harness.certs import b64
from tests.issuer.site import certificates, is_signed
from tests.issuer.takeovers import TARGET, Theirs
from tests.issuer.world import (
    CALLER,
    DAY,
    FORBIDDEN,
    HOOK,
    HOUR,
    MAP,
    MINUTE,
    SECOND,
    SERVER,
    SETTLE,
    SIGNER,
    World,
    fault,
    files,
    installed,
    secret,
)

PEER = replace(SERVER, secret=Name("policy", "peer"), hostnames=("peer",))
TYPO = Reference.parse("validatingwebhookconfiguration/polcy")


def rotating(world):
    """Returns the leaf of before."""
    leaf = world.leaf
    world.now += MINUTE
    world.annotate(SIGNER, REQUEST, "orderly")
    world.converge()
    return leaf


def inject_for_itself(world):
    world.put(CALLER, files(world.target_secret)["ca.crt"])
    world.converge()


def test_a_caller_that_is_not_injected_is_awaited_and_becomes_a_fault():
    world = World(target=TARGET)
    theirs = Theirs(world)
    world.put(CALLER, theirs.ca.pem)
    world.run(3 * SETTLE)
    assert not fault(world.step(SERVER.secret))
    world.run(90 * DAY)
    assert f"{CALLER} calls it, and has not gained" in str(fault(world.step(SERVER.secret)))
    assert world.leaf == theirs.leaf.certificate and world.value(CALLER) == theirs.ca.pem

    world.configure(places=(MAP, HOOK, CALLER))
    world.run(SETTLE)
    assert is_signed(world.leaf, world.trusted(CALLER) - {theirs.ca.certificate})


def test_a_program_that_injects_for_itself_gets_the_settle_time_from_when_it_has():
    world = installed(places=())
    inject_for_itself(world)
    old = world.current
    rotating(world)
    world.run(3 * DAY)
    assert is_signed(world.leaf, [old]) and world.leaf.not_valid_after_utc > world.now, "the old CA renews it"
    inject_for_itself(world)
    world.run(SETTLE - SECOND)
    assert is_signed(world.leaf, [old])
    world.run(SECOND)
    assert is_signed(world.leaf, [world.current]) and world.current != old


def test_a_caller_that_refuses_the_leaf_has_no_say():
    world = installed()
    world.put(CALLER, certs.new_ca().pem)
    before = rotating(world)
    world.run(SETTLE)
    assert world.leaf != before


@pytest.mark.parametrize("unlisted", [FORBIDDEN, None], ids=["callers are not listed", "they are"])
def test_an_absent_inject_object_holds_back_only_a_takeover_that_cannot_list_callers(unlisted):
    world = World(target=TARGET, places=(HOOK,))
    theirs = Theirs(world)
    world.unlisted = unlisted
    world.configure(places=(HOOK, TYPO))
    world.run(HOUR)
    assert (world.leaf == theirs.leaf.certificate) == bool(unlisted)
    assert (f"{TYPO} is not ready: it does not exist" in str(fault(world.step(SERVER.secret)))) == bool(
        unlisted
    )

    world = installed(places=(HOOK, TYPO))
    world.unlisted = unlisted
    before = rotating(world)
    world.run(SETTLE)
    assert world.leaf != before


def test_the_new_leaf_must_cover_each_host_on_which_the_present_one_is_called():
    world = World(target=replace(TARGET, hostnames=("mistyped",)))
    theirs = Theirs(world)
    world.run(HOUR)
    assert "calls 127.0.0.1, which the new leaf would not cover" in str(fault(world.step(SERVER.secret)))
    assert world.leaf == theirs.leaf.certificate


def test_a_name_in_anothers_leaf_is_never_signed():
    world = installed()
    item = copy.deepcopy(world[HOOK])
    item["webhooks"].append({"clientConfig": {"url": "https://victim", "caBundle": b64(world.value(HOOK))}})
    world[HOOK] = item
    world.patch(SERVER.secret, certs.new_ca().issue("127.0.0.1", "victim").files)
    world.run(DAY)
    names = world.leaf.extensions.get_extension_for_class(SubjectAlternativeName).value
    assert is_signed(world.leaf, [world.current]) and "victim" not in [name.value for name in names]


def test_a_peer_that_trusts_the_leaf_is_awaited():
    world = World(places=())
    world.configure(targets=(SERVER, PEER))
    world.converge()
    world.refuse_writes_to(PEER.secret)
    before = rotating(world)
    world.run(HOUR)
    assert world.leaf == before and "Secret policy/peer is not ready" in str(fault(world.step(SERVER.secret)))
    world.refuse_writes_to()
    world.run(SETTLE - SECOND)
    world.restart()
    world.converge()
    assert world.leaf == before
    world.run(SECOND)
    assert is_signed(world.leaf, certificates(files(world[PEER.secret])["ca.crt"])) and world.leaf != before


def test_restarts_do_not_begin_the_time_again():
    world = World(target=TARGET)
    theirs = Theirs(world)
    for _ in range(3):
        world.restart()
        world.run(SETTLE / 3)
    assert world.leaf != theirs.leaf.certificate


def test_a_store_that_is_added_during_a_restart_gets_the_whole_settle_time():
    world = installed()
    world.put(CALLER, world.value(HOOK))
    world.unlisted = FORBIDDEN
    world.restart()
    before = rotating(world)
    world.now += SETTLE - SECOND
    world.put(CALLER, world.value(HOOK))
    world.restart(replace(world.definition, places=(MAP, HOOK, CALLER)))
    world.run(SETTLE - SECOND)
    assert world.leaf == before


@pytest.mark.parametrize("mishap", ["an unreadable store", "a failed search"])
def test_a_failed_look_delays_a_switch_without_restarting_its_time(mishap):
    world = installed()
    if mishap == "a failed search":
        world.search_failure = Fault(Reason.UNREACHABLE, "it is down")
    before = rotating(world)
    if mishap == "an unreadable store":
        world.refuse_reads_of(HOOK)
    world.run(HOUR)
    assert world.leaf == before and fault(world.step(SERVER.secret))
    world.search_failure, world[HOOK] = None, world[HOOK]
    world.converge()
    assert world.leaf != before


def test_a_date_that_jumps_ahead_does_not_cut_the_settle_time_short():
    world = installed()
    before = rotating(world)
    world.run(3 * SECOND)
    world.set_date_ahead(40 * SECOND)
    world.run(SETTLE - 4 * SECOND)
    assert world.leaf == before
    world.run(SECOND)
    assert world.leaf != before


def test_a_date_that_is_40_days_ahead_for_a_moment_drops_no_ca_and_fails_no_leaf():
    world = installed()
    served = {world.leaf}

    def check():
        served.add(world.leaf)
        assert world.leaf.not_valid_before_utc <= world.now
        assert all(is_signed(leaf, world.trusted(HOOK)) for leaf in served)

    world.set_date_ahead(40 * DAY)
    world.run(5 * SECOND, check)
    world.set_date_ahead(0 * DAY)
    world.run(HOUR, check)
    assert world.written < 20 and world.leaf.not_valid_after_utc < world.now + 2 * DAY


def test_a_chart_that_makes_a_ca_at_each_sync_leaves_a_bounded_record():
    world = World(target=TARGET)
    first = Theirs(world)
    for _ in range(40):
        world.run(HOUR)
        ca = certs.new_ca(start=world.now - SECOND, end=world.now + 3650 * DAY)
        world.target_secret = secret(
            SERVER.secret, ca.issue(end=world.now + 999 * DAY).files | {"ca.crt": ca.pem}
        )
        world.put(HOOK, ca.pem)
    world.run(HOUR)
    assert {first.ca.certificate, ca.certificate} < world.trusted(HOOK) and len(world.trusted(HOOK)) == 10
    world.run(31 * DAY)
    assert len(world.signer.once_inherited) == 9 and not world.signer.inherited


def test_a_store_that_has_lost_the_ca_for_a_moment_starts_the_stored_time_again():
    world = installed()
    before = rotating(world)
    world.now += SETTLE - SECOND
    world.put(HOOK, b"")
    world.write(HOOK)
    world.converge()
    world.restart()
    world.run(SETTLE - SECOND)
    assert world.leaf == before
