"""`reloader rotate`: leave a request on the signer Secret, for whichever issuer sees it first."""

import asyncio
from collections.abc import Callable
from datetime import timedelta

from reloader.durations import format_duration
from reloader.errors import Reason, ReloaderError
from reloader.issuer.config.definitions import Name
from reloader.issuer.stored.annotations import annotation
from reloader.issuer.stored.ca_state import CaState, RotationRequest
from reloader.issuer.stored.signer_secret import DISTRUSTING, DONE, HAND_BACK, REQUEST, read_signer
from reloader.kube.client import Client, connect
from reloader.kube.credentials import Loader
from reloader.kube.resources import SECRETS

POLL_SECONDS = 0.25
ATTEMPTS = 5

_PROMISES = {
    RotationRequest.ORDERLY: "The issuer stages it, adds it to every bundle, "
    "and signs with it once it has settled.",
    RotationRequest.DISTRUST: "A running issuer removes every earlier CA from every store, "
    "for good. Admissions may fail briefly, until the servers have their new leaves.",
}


async def rotate(
    load: Loader,
    secret: str,
    namespace: str | None,
    request: RotationRequest,
    wait: timedelta,
    say: Callable[[str], object],
) -> None:
    async with connect(load) as client:
        name = Name.parse(secret, namespace or client.namespace)
        before, request = await _ask(client, name, request)
        say(f"Asked for a new CA in Secret {name}. {_PROMISES[request]}")
        if not wait:
            return
        after = None
        try:
            async with asyncio.timeout(wait.total_seconds()):
                after = await _successor(client, name, before)
                say(f"The CA {after.current.pair.info} signs now.")
                if request is RotationRequest.DISTRUST:
                    await _end_of_distrust(client, name)
        except TimeoutError:
            state = "a store may still have a distrusted CA" if after else "no new CA signs"
            raise ReloaderError(
                Reason.WAITING,
                f"{state} after {format_duration(wait)}, and the request stands",
                "check that `reloader issue` runs, and see `reloader status`",
            ) from None


async def _ask(client: Client, name: Name, request: RotationRequest) -> tuple[CaState, RotationRequest]:
    """Returns the signer as it was, and the request that now stands."""
    for _ in range(ATTEMPTS):
        secret = await client.get(SECRETS, name.name, name.namespace)
        signer = read_signer(secret)
        if secret is None or not isinstance(signer, CaState):
            raise ReloaderError(
                Reason.NOT_FOUND,
                f"Secret {name} {'is not a signer of `reloader issue`' if secret else 'does not exist'}",
                "give the `signer.secret` of a definition that the issuer has run; "
                "an external CA is not rotated, so replace that yourself",
            )
        hand_back = annotation(secret, HAND_BACK)
        if hand_back == DONE or (hand_back and request is RotationRequest.ORDERLY):
            raise ReloaderError(
                Reason.BAD_CONFIG,
                f"Secret {name} is {'handed' if hand_back == DONE else 'being handed'} back",
                "nothing was asked; rotate with the earlier manager, or first remove `handBack`",
            )
        if signer.request is RotationRequest.DISTRUST:  # An orderly request must not cancel it.
            return signer, signer.request
        metadata = {
            "resourceVersion": secret["metadata"]["resourceVersion"],
            "annotations": {REQUEST: request},
        }
        try:
            await client.patch(SECRETS, name.name, name.namespace, {"metadata": metadata})
        except ReloaderError as error:
            if error.reason is not Reason.CONFLICT:
                raise
        else:
            return signer, request
    raise ReloaderError(Reason.CONFLICT, f"Secret {name} keeps changing", "try again")


async def _successor(client: Client, name: Name, before: CaState) -> CaState:
    while True:
        signer = read_signer(await client.get(SECRETS, name.name, name.namespace))
        if isinstance(signer, CaState) and not signer.request and signer.current != before.current:
            return signer
        await asyncio.sleep(POLL_SECONDS)


async def _end_of_distrust(client: Client, name: Name) -> None:
    while True:
        if not annotation(await client.get(SECRETS, name.name, name.namespace), DISTRUSTING):
            return
        await asyncio.sleep(POLL_SECONDS)
