"""The signer, when requests are many, large or oddly named. every_role/test_capped.py goes further."""

import re
import shlex
import sys
from datetime import UTC, datetime

import pytest
from cryptography import x509

from reloader.kube.csrs import approve_command
from tests.harness import certs
from tests.harness.certs import HOUR, Cert
from tests.harness.relay import answer
from tests.harness.waiting import at_least
from tests.signer.csrs import Ask, dns
from tests.signer.desk import CSRS, chain


def with_limits(**limits):
    """The `program` of a signer whose limits a few requests can reach."""
    script = f"from reloader.signer import backlog; vars(backlog).update({limits})"
    return sys.executable, "-c", f"{script}; from reloader import cli; cli.main()"


def test_approved_work_goes_first_and_each_request_gets_one_event_whoever_looks_how_often(desk, relay):
    names = [desk.submit(Ask()) for _ in range(20)]
    last = desk.approve(desk.submit(Ask(), name="last"))
    throttled = [answer(429)]
    relay.intercept = lambda seen: throttled.pop() if throttled and seen.path.endswith("/events") else None

    first = desk.start(server=relay.url, workers=1, sync_period="200ms")
    for name in names:
        desk.event(name, "NotApproved")
    first.shows("reloader_syncs_total", at_least(4))
    first.logged(f"left {max(names)}")

    assert [record["csr"] for record in first.records() if "csr" in record] == [last, *sorted(names)]
    assert sum(seen.path.endswith("/events") for seen in relay.seen) == len(names) + 1

    first.kill()
    second = desk.start(workers=1).wait_ready()
    second.shows("reloader_csr_pending", len(names))
    desk.event(desk.submit(Ask()), "NotApproved")  # Events go out in order.
    assert [len(desk.events(name, "NotApproved")) for name in names] == [1] * len(names)
    assert "dropped the Event" not in second.output()


def test_what_is_not_kept_is_read_again_and_loses_nothing(desk):
    signer = desk.start(program=with_limits(CACHE_BYTES=0)).wait_ready()
    ask, notes = Ask(), {"note": "x" * 200_000}
    huge = desk.approve(desk.submit(ask, pem=ask.pem() + b"\n" * 750_000))
    annotated = desk.submit(ask)
    desk.cluster.patch(f"{CSRS}/{annotated}", {"metadata": {"annotations": notes}})

    assert "larger than 64 KiB" in desk.failed(huge)["message"]
    spec = desk.get(annotated)["spec"]
    desk.issued(desk.approve(annotated))
    assert desk.get(annotated)["spec"] == spec
    assert desk.get(annotated)["metadata"]["annotations"] == notes
    desk.issued(desk.submit(ask, desk.member()))
    signer.shows("reloader_csr_retries_total", None)


def test_a_request_that_is_made_again_for_another_signer_before_it_is_read_is_left_alone(desk, relay):
    path = f"{CSRS}/{(name := desk.approve(desk.submit(Ask())))}"

    def swap(seen):
        if "metadata.name" in seen.query.get("fieldSelector", "") and not swapped:
            swapped.append(desk.cluster.delete(path))
            desk.namespace.own(CSRS, Ask().csr(signerName="example.com/other") | {"metadata": {"name": name}})
            desk.approve(name)

    swapped, relay.intercept = [], swap
    signer = desk.start(program=with_limits(CACHE_BYTES=0), server=relay.url, workers=1)
    signer.until(lambda: swapped, "it read the request again")
    desk.issued(desk.approve(desk.submit(Ask())))

    assert [seen.path for seen in relay.seen if name in seen.path] == []


def test_past_the_limits_a_request_is_passed_over_until_it_is_approved_or_there_is_room(desk):
    overlong = desk.approve(desk.submit(Ask(), name="a" * 300))
    first, second, third, fourth = (desk.submit(Ask(), name=letter) for letter in "bcde")
    signer = desk.start(program=with_limits(MAX_PENDING=2), sync_period="300ms")

    assert third in signer.logged("2 are pending already")["message"]
    desk.issued(desk.approve(third))
    desk.event(second, "NotApproved")
    assert desk.events(fourth, "NotApproved") == []

    desk.cluster.delete(f"{CSRS}/{first}")
    desk.event(fourth, "NotApproved")
    signer.logged("its name has over 253 characters")
    assert "certificate" not in desk.get(overlong)["status"]


def test_the_advised_command_approves_that_request_whatever_its_name(desk):
    desk.start(approving=False)
    for start in ("mine;echo-$HOME'", "--all"):
        name = desk.submit(Ask(), name=start)

        (command,) = re.findall("`(.*?)`", desk.event(name, "NotApproved")["message"])

        assert shlex.split(command)[-1] == name
        desk.cluster.kubectl(*shlex.split(command)[1:])
        desk.issued(name)


@pytest.mark.parametrize(
    ("name", "words"),
    [("csr-1", "csr-1"), ("mine;echo hello", "'mine;echo hello'"), ("a`, then `b", "NAME"), ("a\nb", "NAME")],
)
def test_a_name_is_quoted_or_left_out(name, words):
    assert approve_command(name) == f"kubectl certificate approve {words}"


@pytest.mark.kubernetes_from("1.28")
def test_the_whole_chain_is_judged(desk):
    now, root = datetime.now(UTC), desk.cluster.client_ca

    def sign_below(middle):
        signing = certs.new_ca("signing", issuer=middle)
        chained = Chained([each.certificate for each in (signing, middle, root)], signing.key)
        chained.write(desk.ca_folder)

    sign_below(certs.new_ca("middle", issuer=root, end=now - HOUR))
    signer = desk.start("client", allowed_names="alice,*.example.com,*.example.org")
    inside, outside = (Ask("CN=alice", [dns(name)]) for name in ("a.example.com", "a.example.org"))
    good = desk.approve(desk.submit(inside))

    assert "the CA 'middle' above the signing one expired" in desk.event(good, "Delayed")["message"]
    signer.answers("/readyz", 503)
    signer.shows("reloader_ca_expiration_timestamp_seconds", lambda ends: ends < now.timestamp())

    constraints = (x509.NameConstraints([dns("example.com")], None), True)
    renewed = certs.new_ca("middle", issuer=root, end=now + HOUR, extensions=[constraints])
    sign_below(renewed)

    assert desk.issued(good).not_valid_after_utc == renewed.certificate.not_valid_after_utc
    assert "rule out 'a.example.org'" in desk.failed(desk.approve(desk.submit(outside)))["message"]
    assert desk.holder(Chained(chain(desk.get(good)), inside.key)).identity() == ("alice", set())


class Chained(Cert):
    """A certificate with its issuers after it."""

    @property
    def pem(self):
        return b"".join(Cert(each, None).pem for each in self.certificate)
