"""The RBAC rules that a watcher needs, and the wait at its start until it may list its Secrets."""

import asyncio
import json
import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from http import HTTPStatus

from reloader.backoff import Backoff
from reloader.errors import Fault, Reason, ReloaderError
from reloader.kube.cabundles import KINDS
from reloader.kube.client import Client
from reloader.kube.failures import ApiError
from reloader.kube.resources import Query, Resource
from reloader.sidecar.settings import Trust

log = logging.getLogger(__name__)

_READ = ["list", "watch"]
_LONGEST_PAUSE = timedelta(seconds=2)

_Rule = dict[str, list[str]]


class StartWait:
    """The time that a start may take. With a `wait` of zero there is one try, however long it takes."""

    def __init__(self, rules: str, wait: timedelta) -> None:
        """`rules` is from `for_reading` or `for_issuing`."""
        self._rules, self._wait = rules, wait.total_seconds()
        self._began = asyncio.get_running_loop().time()
        self._logged: set[Reason] = set()

    @property
    def spent(self) -> float:
        """How many seconds of the wait are gone."""
        return asyncio.get_running_loop().time() - self._began

    def in_time(self) -> asyncio.Timeout:
        return asyncio.timeout_at(self._began + self._wait if self._wait else None)

    def with_all_rules(self, fault: Fault) -> Fault:
        """Add every rule to a refusal by RBAC, which names one verb. An admission's 403 has no remedy."""
        if fault.reason is not Reason.FORBIDDEN or not fault.remedy:
            return fault
        return Fault(fault.reason, str(fault), f"for all that is needed, {self._rules}")

    def log_once(self, fault: Fault) -> None:
        if fault.reason not in self._logged:
            self._logged.add(fault.reason)
            message = "%s. The start waits up to %g s"
            log.warning(message, self.with_all_rules(fault), self._wait, extra={"reason": fault.reason})

    async def until_listed(self, client: Client, query: Query) -> None:
        """Return once the Secrets can be listed. Until then, all else would only fail and fill the log."""
        backoff = Backoff(_LONGEST_PAUSE)
        fault = Fault(Reason.UNREACHABLE, f"the API server has not listed the {query}", "check the network")
        with suppress(TimeoutError):
            async with self.in_time():
                while error := await _try_to_list(client, query):
                    fault = error.fault
                    if not self._wait:
                        raise TimeoutError
                    self.log_once(fault)
                    await asyncio.sleep(backoff.next(error.retry_after))
                return
        raise ReloaderError.of(self.with_all_rules(fault))


async def _try_to_list(client: Client, query: Query) -> ApiError | None:
    try:
        await client.list(query, metadata_only=True)
    except ApiError as error:
        # Waiting does not correct a selector, and the sidecar explains that.
        return None if error.status == HTTPStatus.BAD_REQUEST else error
    return None


def for_reading(namespace: str, secrets: Sequence[str], trust: Trust) -> str:
    """Return advice with rules that can be pasted. `secrets` is empty if they are chosen by label."""
    return _advice(namespace, [_rule("", ["secrets"], secrets, _READ)], _for_the_gate(trust, _READ))


def for_issuing(namespace: str, secrets: Sequence[str], inject: Trust) -> str:
    role = [
        _rule("", ["secrets", "events"], (), ["create"]),
        _rule("", ["secrets"], secrets, ["get", *_READ, "update"]),
    ]
    injecting = [] if inject.is_auto else _for_the_gate(inject, ["get", *_READ, "patch"])
    return _advice(namespace, role, injecting + _for_finding_callers())


def _advice(namespace: str, role: list[_Rule], cluster_role: list[_Rule]) -> str:
    advice = f"bind its account to a Role in namespace {namespace} with rules: {json.dumps(role)}"
    return (
        f"{advice}, and to a ClusterRole with rules: {json.dumps(cluster_role)}" if cluster_role else advice
    )


def _for_the_gate(trust: Trust, verbs: list[str]) -> list[_Rule]:
    """Return the rules for the search, or else the `verbs` on each listed object."""
    if trust.is_auto:
        return _for_finding_callers()
    names: dict[Resource, list[str]] = defaultdict(list)
    for reference in trust.objects:
        names[reference.resource].append(reference.name)
    return [_rule(kind.group, [kind.plural], named, verbs) for kind, named in names.items()]


def _for_finding_callers() -> list[_Rule]:
    return [_rule(kind.group, [kind.plural], (), _READ) for kind in KINDS]


def _rule(group: str, resources: list[str], names: Sequence[str], verbs: list[str]) -> _Rule:
    named = {"resourceNames": list(names)} if names else {}
    return {"apiGroups": [group], "resources": resources, **named, "verbs": verbs}
