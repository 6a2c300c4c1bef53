"""The signer's decision, and who gets a request approved without a person."""

from datetime import UTC, datetime

import pytest

from reloader.pki.ca import CaChain
from reloader.pki.certificate import CLIENT_AUTH
from reloader.pki.pair import read_pair
from reloader.signer.decide import CsrAction, Facts, claimed_node, decide
from reloader.signer.reasons import Breach, Objection
from reloader.signer.request import read_request
from tests.harness.certs import HOUR, new_ca
from tests.signer.csrs import Ask

NOW = datetime.now(UTC)
CA = CaChain.of(read_pair(new_ca().files, as_ca=True), "tls.crt", CLIENT_AUTH)
NODE = "CN=system:node:a,O=system:nodes"

ROWS = {
    "off": (None, NODE, "boot", ["boot"], "approval_off"),
    "off for renewals too": (None, NODE, "system:node:a", ["system:nodes"], "approval_off"),
    "a member claims a free name": ("boot", "CN=system:node:b,O=system:nodes", "x", ["boot"], None),
    "a member claims a Node's name": ("boot", NODE, "x", ["boot"], "node_exists"),
    "a user named like the group": ("boot", NODE, "boot", [], "not_in_group"),
    "a node renews": ("boot", NODE, "system:node:a", ["system:nodes"], None),
    "a node in the group renews": ("system:nodes", NODE, "system:node:a", ["system:nodes"], None),
    "a node in the group claims another": (
        "system:nodes",
        NODE,
        "system:node:b",
        ["system:nodes"],
        "node_exists",
    ),
    "a node claims another": ("boot", NODE, "system:node:b", ["system:nodes"], "not_in_group"),
    "a namesake that is no node": ("boot", NODE, "system:node:a", [], "gains_groups"),
    "a namesake in the group": ("boot", NODE, "system:node:a", ["boot"], "node_exists"),
    "a renewal drops a group": ("boot", "CN=alice,O=dev", "alice", ["dev", "ops"], None),
    "a renewal adds a group": ("boot", "CN=alice,O=dev,O=ops", "alice", ["dev"], "gains_groups"),
    "no name is nobody's own": ("boot", "", "", [], "not_in_group"),
}


@pytest.mark.parametrize(("group", "subject", "requester", "groups", "objection"), ROWS.values(), ids=ROWS)
def test_approval(group, subject, requester, groups, objection):
    """The Node `a` exists."""
    request = read_request(Ask(subject).csr(username=requester, groups=groups))

    exists = claimed_node(request, group) == "a"

    decision = decide(
        Facts(request=request, is_approved=False, approve_group=group, node_exists=exists, ca=CA), NOW
    )

    assert decision.objection == objection
    assert decision.action is (CsrAction.LEAVE_PENDING if objection else CsrAction.APPROVE)


@pytest.mark.parametrize(
    ("fits", "is_approved", "hours", "action"),
    [
        (True, True, 0, CsrAction.SIGN),
        (True, True, 48, CsrAction.RETRY),
        (True, False, 48, CsrAction.APPROVE),
        (False, True, 48, CsrAction.FAIL),
        (False, False, 0, CsrAction.LEAVE_PENDING),
    ],
)
def test_only_a_signature_needs_a_ca_in_date(fits, is_approved, hours, action):
    request = read_request(Ask(NODE).csr(groups=["boot"])) if fits else Breach(Objection.BAD_KEY, "weak")
    facts = Facts(request=request, is_approved=is_approved, approve_group="boot", ca=CA)

    assert decide(facts, NOW + hours * HOUR).action is action
