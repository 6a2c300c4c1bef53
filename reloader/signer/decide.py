"""What to do with one request: approve it, leave it pending, sign it, or mark it Failed. Pure."""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from reloader.errors import Fault
from reloader.pki.ca import CaChain
from reloader.signer.policy import node_named
from reloader.signer.reasons import Breach, Objection, quoted
from reloader.signer.request import SigningRequest


@dataclass(frozen=True, kw_only=True)
class Facts:
    #: What is asked for, or how that breaks the policy.
    request: SigningRequest | Breach
    is_approved: bool
    approve_group: str | None
    #: Whether the Node that `claimed_node` names exists.
    node_exists: bool = False
    ca: CaChain


class CsrAction(Enum):
    APPROVE = auto()
    LEAVE_PENDING = auto()
    SIGN = auto()
    FAIL = auto()
    RETRY = auto()


@dataclass(frozen=True)
class Decision:
    action: CsrAction
    message: str = ""
    #: Why the request is left pending, or fails.
    objection: Objection | None = None
    #: Why it has to be tried again.
    fault: Fault | None = None


def decide(facts: Facts, now: datetime) -> Decision:
    request = facts.request
    if isinstance(request, Breach):
        action = CsrAction.FAIL if facts.is_approved else CsrAction.LEAVE_PENDING
        return Decision(action, str(request), request.reason)
    if not facts.is_approved:
        return _review(request, facts.approve_group, node_exists=facts.node_exists)
    fault = facts.ca.date_fault(now)
    return Decision(CsrAction.RETRY if fault else CsrAction.SIGN, fault=fault)


def claimed_node(request: SigningRequest, group: str | None) -> str | None:
    """Return the name of the Node whose existence `decide` needs to know, if there is one."""
    is_claim = group in request.requester_groups and not _is_renewal(request)
    return node_named(request.user) if is_claim else None


def _review(request: SigningRequest, group: str | None, *, node_exists: bool) -> Decision:
    """Decide whether a request that fits the policy is approved automatically."""
    requester = quoted(request.requester)
    if group is None:
        return _pending(Objection.APPROVAL_OFF, "RELOADER_APPROVE_GROUP is not set")
    if _is_renewal(request):
        return Decision(CsrAction.APPROVE, f"{requester} renews its own certificate")
    if group in request.requester_groups:
        if node_exists:
            return _pending(
                Objection.NODE_EXISTS,
                f"{requester} claims the name of the Node {node_named(request.user)}, which exists; "
                "either that node must bootstrap again, or someone is posing as it",
            )
        return Decision(
            CsrAction.APPROVE, f"{requester} is in the group {group}, and the request fits the policy"
        )
    if _is_subject(request):
        gained = ", ".join(sorted(set(request.groups) - request.requester_groups))
        return _pending(Objection.GAINS_GROUPS, f"{requester} asks for {quoted(gained)}, which it is not in")
    return _pending(Objection.NOT_IN_GROUP, f"{requester} is neither in the group {group} nor the subject")


def _pending(objection: Objection, message: str) -> Decision:
    return Decision(CsrAction.LEAVE_PENDING, message, objection)


def _is_renewal(request: SigningRequest) -> bool:
    """Whether the requester asks for the user and groups that it already has."""
    return _is_subject(request) and request.requester_groups.issuperset(request.groups)


def _is_subject(request: SigningRequest) -> bool:
    return bool(request.user) and request.requester == request.user
