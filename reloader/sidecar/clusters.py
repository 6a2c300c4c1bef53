"""The clusters that a sidecar talks to. Usually all three are the same."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

from reloader.errors import ConfigError, Fault
from reloader.kube.client import Client, connect
from reloader.kube.credentials import Loader
from reloader.kube.kubeconfig import default_loader, kubeconfig_loader
from reloader.sidecar.settings import Settings


class Clusters(NamedTuple):
    #: The cluster with the Secrets.
    source: Client
    #: The pod's own cluster, for Events. If that is not needed or has no credentials, it is the source.
    home: Client
    #: The cluster whose API server calls the webhook, or None if we do not talk to it.
    callers: Client | None
    #: Why we cannot talk to the callers' cluster.
    no_credentials: Fault | None = None


@asynccontextmanager
async def connect_all(settings: Settings, *, read_only: bool = False) -> AsyncIterator[Clusters]:
    """Connect to each cluster. Missing credentials are a ConfigError, unless only the search needs them."""
    async with AsyncExitStack() as stack:

        async def unless_missing(load: Loader) -> Client | Fault:
            try:
                return await stack.enter_async_context(connect(load))
            except ConfigError as error:
                if settings.trust.objects:
                    raise
                cause = f"the callers' cluster has no credentials ({error.cause})"
                return Fault(error.reason, cause, "give it some and restart the sidecar")

        ours = default_loader(settings.kubeconfig, settings.context, read_only=read_only)
        if path := settings.source_kubeconfig:
            source = await stack.enter_async_context(
                connect(kubeconfig_loader(path, "RELOADER_SOURCE_KUBECONFIG"))
            )
            home = await unless_missing(ours) if settings.trust.is_on else None
        else:
            source = home = await stack.enter_async_context(connect(ours))
        callers = home
        if path := settings.trust_kubeconfig:
            load = kubeconfig_loader(path, "RELOADER_TRUST_KUBECONFIG")
            callers = await unless_missing(load) if settings.trust.is_on else None
        yield Clusters(
            source,
            home if isinstance(home, Client) else source,
            callers if isinstance(callers, Client) else None,
            callers if isinstance(callers, Fault) else None,
        )
