"""Write the config's notes: what the handshakes showed, what may fail a call, and what is unknown."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from reloader.adopt.groups import Group, Server
from reloader.adopt.inputs import Facts
from reloader.adopt.target import SPARE_CA_KEY, claims, has_other_ca, keeps_previous_ca, losses, part_names
from reloader.issuer.config.definitions import Name
from reloader.kube.resources import SECRETS, Object
from reloader.pki.cabundle import certificates_in
from reloader.pki.certificate import CLIENT_AUTH
from reloader.pki.info import rfc3339
from reloader.survey.matching import guards, selects
from reloader.survey.pods import Pod
from reloader.trust.bundle import LONG_AGO, Bundle
from reloader.trust.chain import Chain
from reloader.webhooks.routes import Endpoint

_MOST_LISTED = 5
#: This is longer than a kubelet takes to deliver a Secret, or a new server waits for its first pair.
_DELIVERY = timedelta(minutes=5)
#: This is longer than a kubelet takes, by default, to refresh a mounted Secret.
SETTLE_FOR_MOUNTS = "5m"
_SOON = timedelta(days=30)


@dataclass(frozen=True)
class Note:
    text: str
    commands: tuple[str, ...] = ()


_IF_IT_READS_ONCE = Note(
    "A server that reads its pair only at start needs a restart after each renewal. Until it gets one, the "
    "issuer keeps the CA that it needs, and names the pod and the date on which it will fail."
)


def merged(notes: Iterable[Note]) -> tuple[Note, ...]:
    """Join the notes that have the same text into one, with all their commands."""
    commands: dict[str, dict[str, None]] = {}
    for note in notes:
        commands.setdefault(note.text, {}).update(dict.fromkeys(note.commands))
    return tuple(Note(text, tuple(each)) for text, each in commands.items())


def listed(names: Iterable[object]) -> str:
    texts = list(dict.fromkeys(map(str, names)))
    more = len(texts) - _MOST_LISTED
    return ", ".join(texts[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


@dataclass(frozen=True)
class _ServedLeaf:
    endpoint: Endpoint
    chain: Chain
    started: datetime | None


def handshake_notes(facts: Facts, group: Group, now: datetime) -> Iterator[Note]:
    for server in group.servers:
        name, replicas = server.secret.name, _served_leaves(facts, server)
        if following := _serving(replicas, server):
            yield Note(f"The leaf in {name} is served by {listed(one.endpoint for one in following)}.")
        elif server.secret.chain and not replicas:
            yield Note(
                f"No replica was seen, so {name} was picked by its content alone{_why_unseen(facts, server)}."
            )
        yield from _reloading(replicas, server, group, now)


def handshake_doubts(facts: Facts, group: Group) -> Iterator[Note]:
    for server in group.servers:
        replicas = _served_leaves(facts, server)
        if server.secret.chain and replicas and not _serving(replicas, server):
            yield Note(
                f"No replica serves the leaf in {server.secret.name}, which was picked by its content. "
                "Either they have not loaded it, or they get their pair elsewhere. Restart one, and run this "
                "again."
            )


def _reloading(replicas: list[_ServedLeaf], server: Server, group: Group, now: datetime) -> Iterator[Note]:
    secret, subject = server.secret, f"The server behind {server.secret.name}"
    stored = {other.secret.leaf for other in group.servers}
    behind = [one.endpoint for one in replicas if one.chain.leaf not in stored]
    written = secret.writer.wrote_at if secret.writer else None
    if behind and written and now - written > _DELIVERY:
        yield Note(
            f"{subject} has not reloaded: the Secret was written at {rfc3339(written)}, and another leaf is "
            f"still served by {listed(behind)}."
        )
        yield _IF_IT_READS_ONCE
        return
    for replica in _serving(replicas, server):
        made = replica.chain.leaf.not_before
        if replica.started and made - replica.started > _DELIVERY:
            yield Note(
                f"{subject} has been seen to reload: {replica.endpoint} started at "
                f"{rfc3339(replica.started)}, and serves a leaf from {rfc3339(made)}."
            )
            return
    yield Note(f"{subject} has not been seen to reload, nor to fail to.")
    yield _IF_IT_READS_ONCE


def _serving(replicas: list[_ServedLeaf], server: Server) -> list[_ServedLeaf]:
    return [replica for replica in replicas if replica.chain.leaf == server.secret.leaf]


def _served_leaves(facts: Facts, server: Server) -> list[_ServedLeaf]:
    """Return the leaves of the ready replicas that finished a handshake."""
    found = {}
    for webhook in server.webhooks:
        backend = facts.backend(webhook)
        started = {pod.name: pod.started for pod in backend.pods or ()} if backend else {}
        for endpoint, chain in facts.served_by(webhook).chains.items():
            pod = f"pod/{endpoint.pod.partition('/')[2]}" if endpoint.pod else ""
            found[endpoint] = _ServedLeaf(endpoint, chain, started.get(pod))
    return list(found.values())


def _why_unseen(facts: Facts, server: Server) -> str:
    gap = next(filter(None, (facts.served_by(webhook).gap for webhook in server.webhooks)), None)
    return f" ({gap})" if gap else ""


def risks(facts: Facts, group: Group, signer: Name, now: datetime) -> Iterator[Note]:
    for server in group.servers:
        yield from _untrusted_leaves(server, now)
        yield from _sub_paths(facts, server)
        yield from _other_clients(facts, server)
        yield from _claimed_names(server, group, now)
        yield from _secret_contents(server)
    if not facts.is_signer_placed:
        yield _signer_exposure(group, signer)
    yield from _guards_own_secrets(facts, group, signer)


def unknowns(facts: Facts, group: Group) -> Iterator[Note]:
    for secret in (each.secret for each in group.servers if not each.secret.chain):
        keys = "" if part_names(secret) else "the keys that the server reads (tls.crt and tls.key if unset), "
        yield Note(
            f"Secret {secret.name} {'holds no usable pair' if secret.exists else 'does not exist'}. It is "
            "the only one mounted that could hold the certificate, so check that it is meant to. Nothing "
            f"tells {keys}its other names, its usages or its key type: add them to the target if it needs "
            "any."
        )
    namespaces = {each.namespace for each in group.servers}
    for webhook in facts.webhooks:
        called, backend = webhook.entry.service, facts.backend(webhook)
        is_near = called and called.namespace in namespaces and webhook.reference not in group.objects
        if is_near and backend and (backend.unseen or (backend.pods is None and backend.route.selector)):
            yield Note(
                f"The pods of {called} could not be read. If they mount one of these Secrets, add "
                f"{webhook.reference} to `inject`."
            )
    if fault := facts.missed.get("list pods"):
        yield Note(f"Other pods may mount these Secrets: {fault.cause}.")


def has_mounting_clients(facts: Facts, server: Server) -> bool:
    return bool(_other_pods(facts, server)) or _is_client(server)


def _untrusted_leaves(server: Server, now: datetime) -> Iterator[Note]:
    """Warn if the caBundle lacks the old CA, since keeping that CA is what makes a takeover seamless."""
    chain = server.secret.chain
    for webhook in server.webhooks:
        entry, where = webhook.entry, str(webhook.reference)
        cas = dict.fromkeys(certificates_in(entry.ca_bundle), LONG_AGO)
        if not entry.is_verified:
            yield Note(
                f"{where} has insecureSkipTLSVerify, and gets no caBundle until you turn that off. Do so "
                "once the pods serve the new leaf; calls fail for the moment until the issuer has written "
                "it."
            )
        elif not cas:
            yield Note(
                f"{where} has a caBundle with no CA to keep. The API server's system roots stop counting "
                f"once the issuer fills it. It vouches for a leaf in {server.secret.name}, but if the pods "
                "serve another, put that one's CA in the caBundle first."
            )
        elif chain and (fault := Bundle(where, entry.host, cas).rule_on(chain, now).fault):
            yield Note(
                f"Going by {server.secret.name}, calls may be failing already: {fault.cause}. If they work, "
                "the pods serve another pair; `reloader audit` shows which."
            )
    if chain and now < (end := chain.own_validity.not_after) < now + _SOON:
        yield Note(f"Finish before {rfc3339(end)}, when the certificate in {server.secret.name} expires.")


def _sub_paths(facts: Facts, server: Server) -> Iterator[Note]:
    stuck = [
        pod.name
        for pod in _own_pods(facts, server)
        for mount in pod.mounts
        if mount.by_sub_path and server.is_behind(mount, server.namespace)
    ]
    if stuck:
        yield Note(
            f"{server.secret.name} is mounted by subPath in {listed(stuck)}, and the kubelet never updates "
            "such a file. Mount the whole volume before you start, or those pods need a restart at each "
            "renewal."
        )


def _other_clients(facts: Facts, server: Server) -> Iterator[Note]:
    name, others = server.secret.name, _other_pods(facts, server)
    if has_mounting_clients(facts, server):
        who = f"is also mounted by {listed(others)}" if others else "holds a client certificate too"
        if keeps_previous_ca(server, has_peers=True):
            yield Note(
                f"{name} {who}. Peers may verify each other by its CA, so `keepPreviousCa` keeps the old one "
                "there for the move, and `settle` lets the kubelet deliver each new one first."
            )
        else:
            yield Note(
                f"{name} {who}. Its CA and its leaf are replaced together, so peers that verify each other "
                "by it fail until both have the new Secret. For later CAs, `settle` lets the kubelet go "
                "first."
            )
    yield Note(
        "Any other client that has a copy of the old CA, such as a Prometheus that scrapes these pods, "
        "must follow the issuer's, which changes regularly. A `bundle` publishes it; see docs/issuer.md."
    )


def _claimed_names(server: Server, group: Group, now: datetime) -> Iterator[Note]:
    name, chain = server.secret.name, server.secret.chain
    if not (chain and (fields := claims(server, chain))):
        return
    if not server.trusted_chain(now):
        yield Note(
            f"No caBundle trusts the leaf in {name}, so the new one gets the called hosts alone. If the "
            f"server needs more, add it to the target. The old leaf claims: {_in_words(fields)}."
        )
    elif any(other.namespace != server.namespace for other in group.servers):
        yield Note(
            f"One CA will sign for servers in several namespaces. Check that the server behind {name} may "
            f"have what its old leaf claims: {_in_words(fields)}."
        )


def _in_words(fields: Object) -> str:
    values = {name: [value] if isinstance(value, str) else value for name, value in fields.items()}
    return "; ".join(f"{name} {listed(map(repr, its_values))}" for name, its_values in values.items())


def _signer_exposure(group: Group, signer: Name) -> Note:
    return Note(
        f"The CA's key goes in namespace {signer.namespace}. Whoever may read Secrets or run pods there can "
        f"then pose as any server of {listed(group.objects)}. If that is a tenant's namespace, name the "
        "issuer's own with -n."
    )


def _secret_contents(server: Server) -> Iterator[Note]:
    secret, parts = server.secret, part_names(server.secret)
    if secret.chain and (lost := listed(losses(secret.chain))):
        yield Note(f"The issuer cannot give the new leaf in {secret.name} what the old one has: {lost}.")
    if secret.parts and has_other_ca(secret):
        yield Note(
            f"The {secret.parts.ca} of {secret.name} did not sign its leaf, and may be for verifying "
            f"clients. It is left as it is, and the issuer's CAs go in {SPARE_CA_KEY}."
        )
    if secret.has_ca_key:
        yield Note(
            f"A CA's key lies beside the pair in {secret.name}. Leave it there, since the way back needs it. "
            "What it signs stays trusted until the old CA leaves the caBundle."
        )
    elif parts and (rest := set(secret.keys) - {*vars(parts).values(), secret.parts and secret.parts.ca}):
        yield Note(
            f"The other keys of {secret.name} ({listed(sorted(rest))}) are left as they are. If the server "
            "reads a copy of its pair from one of them, it stays on the old leaf."
        )


def _guards_own_secrets(facts: Facts, group: Group, signer: Name) -> Iterator[Note]:
    """Warn of a webhook that guards the issuer's Secrets. Once expired, it would refuse its renewal."""
    written = [(signer.namespace, {}), *((each.namespace, each.secret.labels) for each in group.servers)]
    for webhook in group.webhooks:
        if not guards(webhook, SECRETS, "CREATE", "UPDATE"):
            continue
        # A namespace whose labels could not be read may be selected.
        covered = [
            namespace
            for namespace, labels in written
            if namespace not in facts.labels or selects(webhook, facts.labels[namespace], labels)
        ]
        if covered:
            yield Note(
                f"{webhook.reference} fails closed on Secrets in {listed(covered)}, so the issuer's own "
                "writes need its consent. If it is down, or its leaf lapses, nothing can give it a new "
                "one. Exempt those with a namespaceSelector."
            )


def _own_pods(facts: Facts, server: Server) -> list[Pod]:
    return [pod for each in server.webhooks if (backend := facts.backend(each)) for pod in backend.pods or ()]


def _other_pods(facts: Facts, server: Server) -> list[str]:
    own = {pod.name for pod in _own_pods(facts, server)}
    return [
        pod.name
        for pod in facts.pods.get(server.namespace, ())
        if pod.name not in own and any(server.is_behind(mount, server.namespace) for mount in pod.mounts)
    ]


def _is_client(server: Server) -> bool:
    """Whether the leaf names client authentication. One that names no usage is seldom meant as a client."""
    chain = server.secret.chain
    return bool(chain and CLIENT_AUTH in chain.leaf.extensions.purposes)
