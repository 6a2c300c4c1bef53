"""Reconcile one request: gather, decide, apply.

Each write carries the resourceVersion that it was decided on, so only one of two replicas succeeds, and
a denial is never overwritten. An approval comes back through the watch, and is signed in the next pass.
"""

import logging
from datetime import datetime

from reloader.errors import Fault, Reason, ReloaderError
from reloader.kube.client import Client
from reloader.kube.csrs import CSRS, CsrState, approve_command, state_of, with_certificate, with_condition
from reloader.kube.events import Recorder
from reloader.kube.resources import NODES, Object, key_of
from reloader.pki.info import rfc3339
from reloader.signer.authority import CaFiles
from reloader.signer.decide import CsrAction, Decision, Facts, claimed_node, decide
from reloader.signer.metrics import Metrics
from reloader.signer.reasons import Breach, Objection
from reloader.signer.request import SigningRequest
from reloader.signer.settings import Settings

log = logging.getLogger(__name__)

# The reasons that kube-controller-manager gives its conditions, so that tools which read them still can.
_AUTO_APPROVED = "AutoApproved"
_VALIDATION_FAILURE = "SignerValidationFailure"
# An Event about these would fail too, or add to the load.
_NO_EVENT = (Reason.UNREACHABLE, Reason.UNAUTHORIZED, Reason.THROTTLED)


class Controller:
    def __init__(self, settings: Settings, client: Client, ca: CaFiles, metrics: Metrics) -> None:
        #: Why each pending request was not approved, by its name.
        self.pending: dict[str, Objection] = {}
        #: The uid of each open request, and what was last said of it.
        self._told: dict[str, tuple[str, Objection | Reason]] = {}
        self._settings = settings
        self._policy = settings.full_policy()
        self._client = client
        self._ca = ca
        self._metrics = metrics
        self.events = Recorder(client, "reloader-signer", once=True)

    async def reconcile(self, csr: Object, now: datetime) -> None:
        """Handle a request that is Pending or Approved. Raise ReloaderError if it is worth another try."""
        facts = await self._gather(csr, now)
        await self._apply(csr, facts, decide(facts, now), now)

    def forget(self, name: str) -> None:
        """Drop what is recorded of a request that is no longer open."""
        self._told.pop(name, None)
        self._count_pending(name, None)

    def report_delay(self, csr: Object, error: ReloaderError, seconds: float) -> None:
        """Log that a request will be tried again, and post an Event. Only `csr`'s metadata is used."""
        name, is_news = key_of(csr), self._is_news(csr, error.reason)
        level, extra = logging.ERROR if is_news else logging.DEBUG, {"csr": name, "reason": error.reason}
        log.log(level, "%s: %s; trying again in %.1f s", name, error, seconds, extra=extra)
        if is_news and error.reason not in _NO_EVENT:
            self.events.post(CSRS, csr, "Delayed", f"Will try again: {error}", warning=True)

    def _is_news(self, csr: Object, reason: Objection | Reason) -> bool:
        name, news = key_of(csr), (csr["metadata"]["uid"], reason)
        before, self._told[name] = self._told.get(name), news
        return before != news

    def _count_pending(self, name: str, objection: Objection | None) -> None:
        if before := self.pending.pop(name, None):
            self._metrics.pending.labels(before).dec()
        if objection:
            self.pending[name] = objection
            self._metrics.pending.labels(objection).inc()

    async def _gather(self, csr: Object, now: datetime) -> Facts:
        await self._ca.refresh(now)
        request: SigningRequest | Breach
        try:
            request = self._policy.admit(csr)
            self._ca.in_use.check_names(request, now)
        except Breach as breach:
            # A copy: the traceback would make a cycle, and so keep the whole request until a collection.
            request = Breach(breach.reason, str(breach))
        is_approved, group = state_of(csr) is CsrState.APPROVED, self._settings.approve_group
        node = None if is_approved or isinstance(request, Breach) else claimed_node(request, group)
        # Not from a cache: one that lags would let a new Node's name be taken.
        node_exists = node is not None and await self._client.get(NODES, node) is not None
        return Facts(
            request=request,
            is_approved=is_approved,
            approve_group=group,
            node_exists=node_exists,
            ca=self._ca.in_use.chain,
        )

    async def _apply(self, csr: Object, facts: Facts, decision: Decision, now: datetime) -> None:
        if facts.is_approved:
            self._count_pending(key_of(csr), None)
        match decision, facts.request:
            case Decision(CsrAction.APPROVE, message), _:
                await self._approve(csr, message, now)
            case Decision(CsrAction.LEAVE_PENDING, message, Objection() as objection), request:
                advice = (
                    "If approved as it is, it will be marked Failed"
                    if isinstance(request, Breach)
                    else f"If the request is genuine, run `{approve_command(key_of(csr))}`"
                )
                self._leave_pending(csr, objection, f"{message}. {advice}")
            case Decision(CsrAction.SIGN), SigningRequest() as request:
                await self._sign(csr, request, now)
            case Decision(CsrAction.FAIL), Breach() as breach:
                await self._fail(csr, breach, now)
            case Decision(CsrAction.RETRY, fault=Fault() as fault), _:
                raise ReloaderError.of(fault)

    async def _approve(self, csr: Object, message: str, now: datetime) -> None:
        approved = with_condition(csr, CsrState.APPROVED, _AUTO_APPROVED, message, now)
        await self._client.update(CSRS, approved, "approval", metadata_only=True)
        self._metrics.approved.inc()
        name = key_of(csr)
        log.info("approved %s: %s", name, message, extra={"csr": name})
        self.events.post(CSRS, csr, _AUTO_APPROVED, message)

    def _leave_pending(self, csr: Object, objection: Objection, message: str) -> None:
        name, warning = key_of(csr), objection is not Objection.APPROVAL_OFF
        self._count_pending(name, objection)
        if self._is_news(csr, objection):
            level = logging.WARNING if warning else logging.INFO
            log.log(level, "left %s pending: %s", name, message, extra={"csr": name, "reason": objection})
            self.events.post(CSRS, csr, "NotApproved", f"Left pending: {message}", warning=warning)

    async def _sign(self, csr: Object, request: SigningRequest, now: datetime) -> None:
        ca = self._ca.in_use
        try:
            leaf = ca.sign(request, self._settings.max_lifetime, now)
        except Breach as breach:
            await self._fail(csr, breach, now)
            return
        issued = with_certificate(csr, leaf.pem + ca.intermediates)
        await self._client.update(CSRS, issued, "status", metadata_only=True)
        self._metrics.issued.inc()
        name = key_of(csr)
        log.info(
            "issued %s to %s, until %s",
            name,
            request.subject.rfc4514_string() or request.names[0].value,
            rfc3339(leaf.not_after),
            extra={"csr": name, "requester": request.requester, "serial": f"{leaf.serial:x}"},
        )

    async def _fail(self, csr: Object, breach: Breach, now: datetime) -> None:
        failed = with_condition(csr, CsrState.FAILED, _VALIDATION_FAILURE, str(breach), now)
        await self._client.update(CSRS, failed, "status", metadata_only=True)
        self._metrics.failed.labels(breach.reason).inc()
        name = key_of(csr)
        log.warning("marked %s Failed: %s", name, breach, extra={"csr": name, "reason": breach.reason})
        self.events.post(CSRS, csr, _VALIDATION_FAILURE, f"Not signed: {breach}", warning=True)
