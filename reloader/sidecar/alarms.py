"""Faults that come and go. Each start and end is a line in the log, and an Event on the pod."""

import logging
from collections.abc import Hashable
from datetime import datetime, timedelta

from reloader.errors import Reason
from reloader.kube.client import Client
from reloader.kube.events import Recorder
from reloader.kube.pod import own_pod
from reloader.kube.resources import PODS

log = logging.getLogger(__name__)

#: The API server keeps an Event for an hour, and a fault that lasts must stay in `kubectl describe`.
RENEW_EVENT = timedelta(minutes=30)
#: A fault that flaps writes each of its Events no more often than this.
_REPEAT_SECONDS = 5.0


class Alarms:
    def __init__(self, client: Client) -> None:
        self.recorder = Recorder(client, "reloader", repeat_seconds=_REPEAT_SECONDS, optional=True)
        self._transport = client.transport

    def new(self, begins: str, ends: str) -> "Alarm":
        """The arguments are the reasons of its two Events."""
        return Alarm(self, begins, ends)

    def post(self, reason: str, message: str, *, warning: bool) -> None:
        if pod := own_pod(self._transport.credentials):
            self.recorder.post(PODS, pod, reason, message, warning=warning)


class Alarm:
    def __init__(self, alarms: Alarms, begins: str, ends: str) -> None:
        self._alarms = alarms
        self._begins, self._ends = begins, ends
        self._cause: Hashable = None
        self._posted_at: datetime | None = None

    def sound(
        self,
        reason: Reason,
        message: str,
        now: datetime,
        *,
        about: Hashable = None,
        level: int | None = logging.WARNING,
        **fields: object,
    ) -> None:
        """Call this for as long as the fault lasts. It is news when `reason` or `about` changes.

        With no `level` it is not logged.
        """
        is_news = (reason, about) != self._cause
        self._cause = reason, about
        if is_news and level:
            log.log(level, "%s", message, extra={"reason": reason, **fields})
        if is_news or self._posted_at is None or now - self._posted_at >= RENEW_EVENT:
            self._posted_at = now
            self._alarms.post(self._begins, message, warning=level != logging.INFO)

    def clear(self, message: str) -> None:
        if self._cause:
            self._cause = None
            log.info("%s", message)
            self._alarms.post(self._ends, message, warning=False)
