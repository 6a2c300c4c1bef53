"""The links on the API server's side: the caBundles, how long they will hold, and the Services."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from reloader.doctor.findings import Finding, Link, State
from reloader.errors import Fault, Reason, ReloaderError, interpreting
from reloader.kube.cabundles import ServicePort
from reloader.kube.client import Client
from reloader.runtime.settings import Address
from reloader.trust.bundle import Bundle, covered_by
from reloader.trust.chain import Chain
from reloader.trust.expiry import near_end
from reloader.trust.health import check_health
from reloader.webhooks.services import route_of_service


def trust(chains: dict[str, Chain], published: Chain, bundles: Sequence[Bundle], now: datetime) -> Finding:
    """`chains` are by what to call them, with the one in service first."""
    where = ", ".join(dict.fromkeys(bundle.where for bundle in bundles))
    for label, chain in chains.items():
        health = check_health(chain, published, bundles, now)
        fault = health.fault
        if not (fault or covered_by(published, bundles) or covered_by(chain, bundles)):
            fault = bundles[0].rule_on(chain, now).fault
        elif not (fault or health.trusted):
            remedy = "add its CA, unless a public CA signs"
            fault = Fault(
                Reason.BUNDLE_EMPTY,
                f"the caBundle of {where} is blank, so the API server goes by its system's roots",
                remedy,
            )
        if fault:
            is_unsure = health.trusted is None and fault.reason is not Reason.WRONG_NAMES
            state = State.WARNING if is_unsure else State.BROKEN
            return Finding.of(Link.CABUNDLE, fault.about(f"{label}, {chain.info}"), state)
    label, chain = next(iter(chains.items()))
    return Finding(Link.CABUNDLE, State.OK, f"{where} trusts {label}, {chain.info}")


def expiry(served: Chain, published: Chain, bundles: Sequence[Bundle], now: datetime) -> Iterator[Finding]:
    """Nothing, unless the end is near."""
    validity = check_health(served, published, bundles, now).validity
    if fault := near_end(served, validity, now):
        yield Finding.of(Link.EXPIRY, fault, State.WARNING)


async def service(client: Client, called: ServicePort, server: Address | None) -> Finding:
    try:
        with interpreting(called):
            route = await route_of_service(client, called)
    except ReloaderError as error:
        return Finding(Link.SERVICE, State.SKIPPED, str(error))
    if route.fault:
        return Finding.of(Link.SERVICE, route.fault)
    found = route.endpoints
    ports = {each.port for each in found}
    if server and server.port not in ports:
        cause = f"{called} leads to port {min(ports)}, but the server that is probed has port {server.port}"
        return Finding(
            Link.SERVICE, State.WARNING, cause, Reason.WRONG_PORT, "check the Service's `targetPort`"
        )
    ready = sum(each.is_ready for each in found)
    return Finding(
        Link.SERVICE,
        State.OK,
        f"{called} has port {called.port}, and {ready} of {len(found)} endpoints ready",
    )
