"""Who gets a request approved without a person."""

import pytest

from reloader.signer.decide import claimed_node, decide
from reloader.signer.request import read_request
from tests.signer.csrs import Ask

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
def test_verdict(group, subject, requester, groups, objection):
    """The Node `a` exists."""
    request = read_request(Ask(subject).csr(username=requester, groups=groups))

    assert decide(request, group, node_exists=claimed_node(request, group) == "a").objection == objection
