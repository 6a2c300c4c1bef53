"""Whether a request that fits the policy is approved without a person. Pure."""

from dataclasses import dataclass

from reloader.signer.policy import node_named
from reloader.signer.reasons import Objection, quoted
from reloader.signer.request import SigningRequest


@dataclass(frozen=True)
class Approval:
    #: None to approve.
    objection: Objection | None
    message: str


def claimed_node(request: SigningRequest, group: str | None) -> str | None:
    """The Node that `decide` needs to know about, if any."""
    is_claim = group in request.requester_groups and not _is_renewal(request)
    return node_named(request.user) if is_claim else None


def decide(request: SigningRequest, group: str | None, *, node_exists: bool) -> Approval:
    requester = quoted(request.requester)
    if group is None:
        return Approval(Objection.APPROVAL_OFF, "RELOADER_APPROVE_GROUP is not set")
    if _is_renewal(request):
        return Approval(None, f"{requester} renews its own certificate")
    if group in request.requester_groups:
        if node_exists:
            return Approval(
                Objection.NODE_EXISTS,
                f"{requester} claims the name of the Node {node_named(request.user)}, which exists; "
                "either that node must bootstrap again, or someone is posing as it",
            )
        return Approval(None, f"{requester} is in the group {group}, and the request fits the policy")
    if _is_subject(request):
        gained = ", ".join(sorted(set(request.groups) - request.requester_groups))
        return Approval(Objection.GAINS_GROUPS, f"{requester} asks for {quoted(gained)}, which it is not in")
    return Approval(Objection.NOT_IN_GROUP, f"{requester} is neither in the group {group} nor the subject")


def _is_renewal(request: SigningRequest) -> bool:
    """The requester asks for no identity but the one it has. The policy has bounded its other names."""
    return _is_subject(request) and request.requester_groups.issuperset(request.groups)


def _is_subject(request: SigningRequest) -> bool:
    return bool(request.user) and request.requester == request.user
