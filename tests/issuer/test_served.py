"""The issuer shakes hands with real servers behind the real API server, and hands their certificates back."""

import json
import re
import socket
import ssl
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest

from tests.harness import certs
from tests.harness.waiting import containing, until
from tests.harness.webhook import Load, Registration, TlsServer, Webhook
from tests.issuer.site import SERVER, Site, all_are, is_signed
from tests.issuer.world import DAY


@pytest.fixture
def site(namespace, reloader):
    return Site(namespace, reloader)


@pytest.fixture
def theirs(site):
    """The target as cert-controller leaves it."""
    end = datetime.now(UTC) + 3650 * DAY
    ca = certs.new_ca("theirs", end=end)
    site.create("server", ca.issue(end=end).files | {"ca.crt": ca.pem, "ca.key": ca.key_pem})
    return ca


@pytest.fixture
def reads_once(site, namespace, theirs, stack, tmp_path):
    """The registration of a server that has read the target, and never will again."""
    files = site.files("server")
    (tmp_path / "pair.pem").write_bytes(files["tls.crt"] + files["tls.key"])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "pair.pem")
    server = stack.enter_context(TlsServer(context))
    return Registration(namespace, server.port, ca_bundle=theirs.pem).wait_in_force()


@pytest.fixture
def follows(namespace, theirs, sidecar, stack):
    """The registration of a server that follows the target."""
    server = stack.enter_context(Webhook(sidecar(secret="server").directory))
    return Registration(namespace, server.port, ca_bundle=theirs.pem).wait_in_force()


def end_the_inheritance(site):
    state = site.state() | {"inheritedUntil": "2020-01-01T00:00:00+00:00"}
    site.patch_files("ca", {"state.json": json.dumps(state).encode()})


def test_a_server_that_never_reloads_fails_no_admission_over_three_signer_lifetimes(site, reads_once):
    ends = site.certificate("server").not_valid_after_utc
    site.define(inject=[reads_once.reference], lifetime="5s", keys={"followWithin": "1s"})

    with Load(reads_once.admit, pause=0.1) as load:
        issuer = site.issuer(sync_period="1s")
        site.issued()
        three_lifetimes_on = time.monotonic() + 15
        issuer.reports("certificates", site.signer, objects=lambda each: "needs one" in str(each))
        until(lambda: time.monotonic() > three_lifetimes_on)
        load.more()

    assert load.failures == []
    (stale,) = issuer.reports("certificates", site.signer, stale_replicas=bool)["stale_replicas"]
    assert stale["fails_at"] == f"{ends:%Y-%m-%dT%H:%M:%SZ}" and "restart it" in stale["message"]
    issuer.shows("reloader_issuer_stale_replicas", 1)
    fails_at = "reloader_issuer_stale_replica_failure_timestamp_seconds"
    issuer.shows(fails_at, ends.timestamp(), replica=stale["replica"])
    assert site.event(stale["message"]) == stale["message"]


def test_once_and_the_dry_run_look_before_they_drop_an_inherited_ca(site, theirs, reads_once):
    site.define(inject=[reads_once.reference], keys={"followWithin": "0s", "settle": "0s"})
    site.once()
    end_the_inheritance(site)

    for arguments in (["--dry-run"], []):
        assert "serves a leaf that needs one" in site.once(*arguments).output()
    assert theirs.certificate in site.ca_bundle(reads_once)

    site.define(inject=[reads_once.reference], keys={"observe": False, "followWithin": "0s", "settle": "0s"})
    site.once()
    assert theirs.certificate not in site.ca_bundle(reads_once)


def test_a_server_that_says_nothing_delays_no_write(site, namespace):
    with closing(socket.create_server(("127.0.0.1", 0))) as silent:
        registration = Registration(namespace, silent.getsockname()[1])
        site.define(inject=[registration.reference])
        issuer = site.issuer()
        first = site.issued()
        with closing(silent.accept()[0]):
            site.request_rotation()
            site.issued(after=first)
            issuer.reports("certificates", site.signer, unseen=containing("127.0.0.1"))


def test_a_hand_back_by_once_fails_no_admission_and_leaves_what_it_found(site, theirs, follows):
    found = site.files("server")
    site.define(inject=[follows.reference])
    issuer = site.issuer(settle="2s")
    with Load(follows.admit) as load:
        site.issued()
        issuer.reports("certificates", site.signer, state="taking_over")
        issuer.kill()
        end_the_inheritance(site)
        site.once()
        assert theirs.certificate not in site.ca_bundle(follows)

        site.define(inject=[follows.reference], keys={"handBack": True})
        before = site.versions(follows.path)
        plan = site.once("--dry-run").output()
        assert site.versions(follows.path) == before
        site.once(settle="2s")
        load.more()

    assert load.failures == []
    assert re.search(
        r"restoring the leaf and key from its backup.*wait .*turn the earlier manager on now", plan, re.S
    )
    assert site.files("server") == found and not site.secret("server")["metadata"].get("labels")
    assert site.ca_bundle(follows) == [theirs.certificate]


def test_a_running_issuer_hands_back_on_an_edit_and_stops_reporting_dates(site, follows):
    site.define(inject=[follows.reference])
    issuer = site.issuer()
    site.issued()
    issuer.shows("reloader_issuer_certificate_expiration_timestamp_seconds", bool, kind="target")

    site.define(inject=[follows.reference], keys={"handBack": True})

    issuer.shows("reloader_issuer_state", bool, state="handed_back")
    issuer.shows("reloader_issuer_state", 1)
    issuer.reports("certificates", site.signer, objects=all_are("handed_back"))
    issuer.shows("reloader_issuer_certificate_expiration_timestamp_seconds", None)


def test_with_no_copy_the_dry_run_warns_before_a_last_leaf_is_left(site):
    site.define()
    site.once()
    site.define(targets=[SERVER], keys={"handBack": True, "followWithin": "1s"})

    first_line = site.once("--dry-run").output().splitlines()[1]
    assert "has no backup to go back to" in first_line and "a rotator will replace those" in first_line

    assert "done, with warnings" in site.once().output()
    leaf = site.certificate("server")
    assert is_signed(leaf, site.bundle()) and leaf.not_valid_after_utc > datetime.now(UTC) + 360 * DAY
