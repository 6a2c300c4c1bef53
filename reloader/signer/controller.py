"""Take a request one step on: approve it, leave it pending, sign it, or mark it Failed.

Each write carries the resourceVersion that it was decided on. Of two replicas one therefore wins, and a
denial that came first is never overwritten. The watch brings the write back, and so the next step.
"""

import logging
from datetime import datetime

from reloader.errors import ReloaderError
from reloader.kube.client import Client
from reloader.kube.csrs import CSRS, CsrState, state_of, with_certificate, with_condition
from reloader.kube.events import Recorder
from reloader.kube.resources import NODES, Object, key_of
from reloader.pki.info import rfc3339
from reloader.pki.pem import write_certificates
from reloader.signer.authority import CaFiles
from reloader.signer.decide import claimed_node, decide
from reloader.signer.metrics import Metrics
from reloader.signer.reasons import Breach, Objection
from reloader.signer.settings import Settings

log = logging.getLogger(__name__)

# The reasons that kube-controller-manager gives its conditions, so that tools which read them still can.
_AUTO_APPROVED = "AutoApproved"
_VALIDATION_FAILURE = "SignerValidationFailure"


class Controller:
    def __init__(self, settings: Settings, client: Client, ca: CaFiles, metrics: Metrics) -> None:
        #: Why each pending request was not approved, by its name.
        self.pending: dict[str, Objection] = {}
        self._settings = settings
        self._policy = settings.full_policy()
        self._client = client
        self._ca = ca
        self._metrics = metrics
        self._events = Recorder(client, "reloader-signer")

    async def reconcile(self, csr: Object, now: datetime) -> None:
        """Raises ReloaderError if it is worth another try."""
        state = state_of(csr)
        if state is CsrState.PENDING:
            await self._review(csr, now)
        elif state is CsrState.APPROVED:
            self.forget(key_of(csr))
            await self._sign(csr, now)

    def forget(self, name: str) -> None:
        """The request is no longer pending."""
        if objection := self.pending.pop(name, None):
            self._metrics.pending.labels(objection).dec()

    async def report_delay(self, csr: Object, error: ReloaderError) -> None:
        await self._events.record(CSRS, csr, "Delayed", f"Will try again: {error}", warning=True)

    async def _review(self, csr: Object, now: datetime) -> None:
        name, group = key_of(csr), self._settings.approve_group
        try:
            request = self._policy.admit(csr)
        except Breach as breach:
            advice = "If approved as it is, it will be marked Failed"
            await self._hold(csr, breach.reason, f"{breach}. {advice}", warning=True)
            return
        # Asked afresh: a cache that lags would let a new Node's name be taken.
        node = claimed_node(request, group)
        node_exists = node is not None and await self._client.get(NODES, node) is not None
        approval = decide(request, group, node_exists=node_exists)
        if approval.objection:
            advice = f"If the request is genuine, run `kubectl certificate approve {name}`"
            warning = approval.objection is not Objection.APPROVAL_OFF
            await self._hold(csr, approval.objection, f"{approval.message}. {advice}", warning=warning)
            return
        approved = with_condition(csr, CsrState.APPROVED, _AUTO_APPROVED, approval.message, now)
        await self._client.update(CSRS, approved, "approval")
        self._metrics.approved.inc()
        log.info("approved %s: %s", name, approval.message, extra={"csr": name})
        await self._events.record(CSRS, csr, _AUTO_APPROVED, approval.message)

    async def _hold(self, csr: Object, objection: Objection, message: str, *, warning: bool) -> None:
        name = key_of(csr)
        if self.pending.get(name) is not objection:
            self.forget(name)
            self.pending[name] = objection
            self._metrics.pending.labels(objection).inc()
            level = logging.WARNING if warning else logging.INFO
            log.log(level, "left %s pending: %s", name, message, extra={"csr": name, "reason": objection})
        await self._events.record(CSRS, csr, "NotApproved", f"Left pending: {message}", warning=warning)

    async def _sign(self, csr: Object, now: datetime) -> None:
        try:
            request = self._policy.admit(csr)
            ca = await self._ca.current(now)
            leaf = ca.sign(request, self._settings.max_lifetime, now)
        except Breach as breach:
            await self._fail(csr, breach, now)
            return
        issued = with_certificate(csr, write_certificates([leaf]) + ca.intermediates)
        await self._client.update(CSRS, issued, "status")
        self._metrics.issued.inc()
        name = key_of(csr)
        log.info(
            "issued %s to %s, until %s",
            name,
            request.subject.rfc4514_string() or request.names[0].value,
            rfc3339(leaf.not_valid_after_utc),
            extra={"csr": name, "requester": request.requester, "serial": f"{leaf.serial_number:x}"},
        )

    async def _fail(self, csr: Object, breach: Breach, now: datetime) -> None:
        failed = with_condition(csr, CsrState.FAILED, _VALIDATION_FAILURE, str(breach), now)
        await self._client.update(CSRS, failed, "status")
        self._metrics.failed.labels(breach.reason).inc()
        name = key_of(csr)
        log.warning("marked %s Failed: %s", name, breach, extra={"csr": name, "reason": breach.reason})
        await self._events.record(CSRS, csr, _VALIDATION_FAILURE, f"Not signed: {breach}", warning=True)
