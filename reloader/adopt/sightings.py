"""What the handshakes show of a server: that it serves the Secret's leaf, and whether it reloads. Pure."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from reloader.adopt.facts import Facts
from reloader.adopt.groups import Group, Server
from reloader.adopt.notes import Note, listed
from reloader.pki.info import rfc3339
from reloader.trust.chain import Chain
from reloader.webhooks.routes import Endpoint

#: Longer than a kubelet takes to deliver a Secret, and than a new server waits for its first pair.
_DELIVERY = timedelta(minutes=5)
_IF_IT_READS_ONCE = Note(
    "A server that reads its pair only at start needs a restart after each renewal. Until it gets one, the "
    "issuer keeps the CA that it needs, and names the pod and the date on which it will fail."
)


@dataclass(frozen=True)
class _Replica:
    endpoint: Endpoint
    chain: Chain
    started: datetime | None


def seen(facts: Facts, group: Group, now: datetime) -> Iterator[Note]:
    for server in group.servers:
        name, replicas = server.secret.name, _replicas(facts, server)
        if following := _serving(replicas, server):
            yield Note(f"The leaf in {name} is served by {listed(one.endpoint for one in following)}.")
        elif server.secret.chain and not replicas:
            yield Note(
                f"No replica was seen, so {name} was picked by its content alone{_why_unseen(facts, server)}."
            )
        yield from _reloading(replicas, server, group, now)


def doubts(facts: Facts, group: Group) -> Iterator[Note]:
    for server in group.servers:
        replicas = _replicas(facts, server)
        if server.secret.chain and replicas and not _serving(replicas, server):
            yield Note(
                f"No replica serves the leaf in {server.secret.name}, which was picked by its content. "
                "Either they have not loaded it, or they get their pair elsewhere. Restart one, and run this "
                "again."
            )


def _reloading(replicas: list[_Replica], server: Server, group: Group, now: datetime) -> Iterator[Note]:
    secret, subject = server.secret, f"The server behind {server.secret.name}"
    stored = {other.secret.leaf for other in group.servers}
    behind = [one.endpoint for one in replicas if one.chain.certificates[0] not in stored]
    written = secret.writer.wrote_at if secret.writer else None
    if behind and written and now - written > _DELIVERY:
        yield Note(
            f"{subject} has not reloaded: the Secret was written at {rfc3339(written)}, and another leaf is "
            f"still served by {listed(behind)}."
        )
        yield _IF_IT_READS_ONCE
        return
    for replica in _serving(replicas, server):
        made = replica.chain.info.not_before
        if replica.started and made - replica.started > _DELIVERY:
            yield Note(
                f"{subject} has been seen to reload: {replica.endpoint} started at "
                f"{rfc3339(replica.started)}, and serves a leaf from {rfc3339(made)}."
            )
            return
    yield Note(f"{subject} has not been seen to reload, nor to fail to.")
    yield _IF_IT_READS_ONCE


def _serving(replicas: list[_Replica], server: Server) -> list[_Replica]:
    return [replica for replica in replicas if replica.chain.certificates[0] == server.secret.leaf]


def _replicas(facts: Facts, server: Server) -> list[_Replica]:
    """The ready ones that finished a handshake."""
    found = {}
    for webhook in server.webhooks:
        backend = facts.backend(webhook)
        started = {pod.name: pod.started for pod in backend.pods or ()} if backend else {}
        for endpoint, chain in facts.served_by(webhook).chains.items():
            pod = f"pod/{endpoint.pod.partition('/')[2]}" if endpoint.pod else ""
            found[endpoint] = _Replica(endpoint, chain, started.get(pod))
    return list(found.values())


def _why_unseen(facts: Facts, server: Server) -> str:
    gap = next(filter(None, (facts.served_by(webhook).gap for webhook in server.webhooks)), None)
    return f" ({gap})" if gap else ""
