"""`reloader rotate` leaves a request on the signer Secret, for whichever issuer sees it first."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial

from reloader import progress
from reloader.durations import brief_duration
from reloader.errors import Reason, ReloaderError
from reloader.issuer.config.definitions import Name
from reloader.issuer.stored.annotations import annotation
from reloader.issuer.stored.ca_state import CaState, RotationRequest
from reloader.issuer.stored.signer_secret import DISTRUSTING, DONE, HAND_BACK, REQUEST, read_signer
from reloader.kube.client import Client, connect
from reloader.kube.credentials import Loader
from reloader.kube.resources import SECRETS, Object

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
        with progress.shown(f"Asking for a new CA in Secret {name}"):
            before, request = await _ask(client, name, request)
        say(f"Asked for a new CA in Secret {name}. {_PROMISES[request]}")
        if not wait:
            return
        until, unfinished = datetime.now(UTC) + wait, "no new CA signs"
        try:
            async with asyncio.timeout(wait.total_seconds()):
                after = read_signer(await _poll(client, name, partial(_rotation_awaits, before), until))
                assert isinstance(after, CaState)
                say(f"The CA {after.current.pair.info} signs now.")
                if request is RotationRequest.DISTRUST:
                    unfinished = "a store may still have a distrusted CA"
                    await _poll(client, name, _distrust_awaits, until)
        except TimeoutError:
            raise ReloaderError(
                Reason.WAITING,
                f"{unfinished} after {brief_duration(wait)}, and the request stands",
                "check that `reloader issue` runs, and see `reloader status`",
            ) from None


async def _ask(client: Client, name: Name, request: RotationRequest) -> tuple[CaState, RotationRequest]:
    """Return the signer as it was, and the request that now stands."""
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


async def _poll(
    client: Client, name: Name, awaited: Callable[[Object | None], str | None], until: datetime
) -> Object | None:
    """Read the signer Secret until `awaited` names nothing more to wait for, and return it."""
    with progress.shown("Waiting for the issuer") as show:
        while what := awaited(secret := await client.get(SECRETS, name.name, name.namespace)):
            show(f"Waiting for {what}", until)
            await asyncio.sleep(POLL_SECONDS)
    return secret


def _rotation_awaits(before: CaState, secret: Object | None) -> str | None:
    signer = read_signer(secret)
    if not isinstance(signer, CaState) or signer.request:
        return "an issuer to take the request"
    return "the new CA to settle in every trust store" if signer.current == before.current else None


def _distrust_awaits(secret: Object | None) -> str | None:
    return "the earlier CAs to leave every trust store" if annotation(secret, DISTRUSTING) else None
