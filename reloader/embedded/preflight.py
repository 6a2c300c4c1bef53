"""What a start looks at before it writes anything."""

import asyncio
import logging
from datetime import timedelta

from reloader.backoff import Backoff
from reloader.errors import Fault, Reason, ReloaderError, interpreting
from reloader.issuer.config.definitions import Definition
from reloader.issuer.rules.objects import SignerObject
from reloader.issuer.rules.ownership import why_anothers, why_signer_is_anothers
from reloader.kube.cabundles import Reference
from reloader.kube.client import Client
from reloader.kube.failures import ApiError
from reloader.kube.resources import SECRETS, Object, Query

log = logging.getLogger(__name__)

_LONGEST_PAUSE = timedelta(seconds=2)
_BAD_REQUEST = 400


class Preflight:
    """Logs each obstacle once, and a missing right with all the rules that are needed."""

    def __init__(self, client: Client, rights: str, wait: timedelta) -> None:
        """`rights` is from `rights.py`. With no `wait` there is one try."""
        self._client, self._rights, self._wait = client, rights, wait.total_seconds()
        self._began = asyncio.get_running_loop().time()
        self._said: set[Reason] = set()

    @property
    def spent(self) -> float:
        """How many seconds of the wait are gone."""
        return asyncio.get_running_loop().time() - self._began

    def with_whole_rule(self, fault: Fault) -> Fault:
        """The API server names one verb at a time. A 403 with no remedy is an admission's, and not RBAC's."""
        if fault.reason is not Reason.FORBIDDEN or "grant the verb" not in str(fault):
            return fault
        return Fault(fault.reason, str(fault), f"for all that is needed, {self._rights}")

    async def await_secrets(self, query: Query) -> None:
        """Return once they can be listed. No start can succeed sooner, so nothing else need run and fail."""
        backoff = Backoff(_LONGEST_PAUSE)
        fault = Fault(Reason.UNREACHABLE, f"the API server has not listed the {query}", "check the network")
        try:
            async with self._in_time():
                while error := await self._try_to_list(query):
                    fault = error.fault
                    if not self._wait:
                        raise TimeoutError
                    self._say(fault)
                    await asyncio.sleep(backoff.next(error.retry_after))
        except TimeoutError:
            raise ReloaderError.of(self.with_whole_rule(fault)) from None

    async def refuse_others_objects(self, definition: Definition) -> None:
        """If an object cannot be read now, the issuer applies the same rule when it can."""
        try:
            async with self._in_time():
                fault = await self._first_anothers(definition)
        except TimeoutError:
            return
        except ReloaderError as error:
            self._say(error.fault)
            return
        if fault:
            raise ReloaderError.of(fault)

    async def _first_anothers(self, definition: Definition) -> Fault | None:
        name = definition.signer
        stored = await self._only(Query.named(SECRETS, name.name, name.namespace))
        with interpreting(f"Secret {name}"):
            signer = SignerObject.of(stored, is_external=False)
            if fault := why_signer_is_anothers(definition, signer):
                return fault.about(f"Secret {name}")
        for place in definition.places:
            if place in definition.doubted and isinstance(place, Reference):
                item = await self._only(place.query)
                with interpreting(place):
                    if item and (fault := why_anothers(definition, signer, place.entries(item))):
                        return fault.about(str(place))
        return None

    async def _only(self, query: Query) -> Object | None:
        return next(iter((await self._client.list(query)).items), None)

    async def _try_to_list(self, query: Query) -> ApiError | None:
        try:
            await self._client.list(query, metadata_only=True)
        except ApiError as error:
            # Waiting does not correct a selector, and the sidecar explains that.
            return None if error.status == _BAD_REQUEST else error
        return None

    def _in_time(self) -> asyncio.Timeout:
        return asyncio.timeout_at(self._began + self._wait if self._wait else None)

    def _say(self, fault: Fault) -> None:
        if fault.reason not in self._said:
            self._said.add(fault.reason)
            message = "%s. The start waits up to %g s"
            log.warning(message, self.with_whole_rule(fault), self._wait, extra={"reason": fault.reason})
