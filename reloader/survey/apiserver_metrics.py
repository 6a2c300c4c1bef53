"""Read the API server's counters of its webhook calls. Its /metrics can be 50 MB, so only those are kept."""

import asyncio
import math
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from reloader.errors import Fault, Reason, ReloaderError, interpreting
from reloader.kube.client import Client
from reloader.survey.call_counts import CONVERSION, CallCount, Calls, CounterKey

#: The two reads of one audit are this far apart.
SPAN_SECONDS = 5.0
#: An audit makes do with a read that is no older than this.
FRESH_SECONDS = 40.0

_ADMISSION = "apiserver_admission_webhook_"
_STARTED = "process_start_time_seconds"
_NAMES = (
    f"{_ADMISSION}(?:request_total|rejection_count|fail_open_count)",
    # The second is its name in Kubernetes 1.25.
    "apiserver_crd_(?:conversion_webhook|webhook_conversion)_duration_seconds_count",
    _STARTED,
)
_WANTED = re.compile(rf"\n(?:{'|'.join(_NAMES)})[{{ ].*".encode())
_LONGEST_LINE = 1024 * 1024


class CallCounters:
    """This needs a client of its own: behind a load balancer, only a connection stays with one server."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._reading = asyncio.Lock()
        self._calls: dict[CounterKey, Calls] = {}
        self._read_at = -math.inf
        #: The start time of the API server that was last read tells it from the others.
        self._started: float | None = None
        self._has_span = False
        #: If the last read failed, this says why.
        self.fault: Fault | None = None

    def calls(self, name: CounterKey) -> Calls | None:
        return None if self.fault else self._calls.get(name, Calls())

    def failing(self) -> list[tuple[CounterKey, CallCount]]:
        """Return each name that has had a call fail, with its totals."""
        return [(name, calls.total) for name, calls in self._calls.items() if calls.total.failed]

    @property
    def age(self) -> float:
        """Return the seconds since the last read that worked."""
        return time.monotonic() - self._read_at

    async def freshen(self) -> None:
        if self.fault or self.age > FRESH_SECONDS:
            await self.read()

    async def span(self, names: Iterable[CounterKey]) -> None:
        """If a call to any of these has ever failed, make sure that there are two reads to compare."""
        has_failed = any((calls := self.calls(name)) and calls.total.failed for name in names)
        if has_failed and not self._has_span:
            await asyncio.sleep(SPAN_SECONDS - self.age)
            await self.read()

    async def read(self) -> None:
        async with self._reading:
            try:
                with interpreting("the API server's /metrics"):
                    self._take(await self._wanted_lines())
            except ReloaderError as error:
                self.fault = error.fault

    async def keep_alive(self) -> None:
        with suppress(ReloaderError):
            async with self._reading, self._client.open_path("/version") as response:
                await response.read()

    async def _wanted_lines(self) -> str:
        wanted, rest = bytearray(), b"\n"
        async with self._client.open_path("/metrics", "text/plain") as response:
            async for chunk in response.content.iter_any():
                text = rest + chunk
                end = text.rfind(b"\n")
                wanted += b"".join(_WANTED.findall(text, 0, end))
                rest = text[end:]
                if len(rest) > _LONGEST_LINE:
                    raise ReloaderError(
                        Reason.API_ERROR, "the API server's /metrics has a line of over 1 MiB"
                    )
        return wanted.decode() + "\n"

    def _take(self, lines: str) -> None:
        started, totals = None, defaultdict[CounterKey, CallCount](CallCount)
        for sample in _samples(lines):
            if sample.name == _STARTED:
                started = sample.value
            elif sample.name.startswith(_ADMISSION):
                totals[sample.labels["type"], sample.labels["name"]] += _admissions(sample)
            else:
                totals[CONVERSION, sample.labels["crd_name"]] += _conversions(sample)
        if started is None:
            cause = "what /metrics gave is not an API server's"
            raise ReloaderError(Reason.API_ERROR, cause, "check the address and any proxy")
        now, self._has_span = time.monotonic(), started == self._started
        self._calls = {
            name: self._calls.get(name, Calls()).followed_by(total, now - self._read_at)
            if self._has_span
            else Calls(total)
            for name, total in totals.items()
        }
        self._started, self._read_at, self.fault = started, now, None


def _samples(lines: str) -> Iterator[Sample]:
    for family in text_string_to_metric_families(lines):
        yield from family.samples


def _admissions(sample: Sample) -> CallCount:
    """`request_total` counts every call, by the code that the API server made of it."""
    labels, count = sample.labels, int(sample.value)
    if sample.name.endswith("fail_open_count"):
        return CallCount(failed=count)
    if sample.name.endswith("request_total"):
        if labels["code"] == "200":
            return CallCount(answered=count)
        failed_open = labels["rejected"] == "false"
        return CallCount(not_found=count if failed_open and labels["code"] == "404" else 0)
    if labels["error_type"] == "calling_webhook_error":
        return CallCount(failed=count, not_found=count if labels["rejection_code"] == "404" else 0)
    return CallCount(answered=count if labels["error_type"] == "no_error" else 0)


def _conversions(sample: Sample) -> CallCount:
    count = int(sample.value)
    return CallCount(answered=count) if sample.labels["succeeded"] == "true" else CallCount(failed=count)
