"""Whether the proxy listens, with which pair, and what becomes of its Service. Pure.

Each part is decided whatever became of the others: a lost Service must not stop a renewal. A part whose
object has not been seen yet is left as it is.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from reloader.errors import CertificateError, Fault, Reason
from reloader.kube.resources import Object
from reloader.pki.ca import date_fault
from reloader.pki.pair import Pair
from reloader.proxy.control import certificate, load_balancer
from reloader.proxy.control.config import Config, Mode
from reloader.proxy.control.load_balancer import ServiceChange, ServiceWrite


@dataclass(frozen=True, kw_only=True)
class Facts:
    namespace: str
    #: The names of the objects that the proxy makes, and the labels of its pods.
    ca_secret: str
    service: str
    pod_selector: Mapping[str, str] | None
    #: The latest valid config, if there has been one.
    config: Config | None
    #: None until the nodes have been listed.
    control_plane_visible: bool | None = None
    #: By name, those that the API server has answered for. None is one that does not exist.
    secrets: Mapping[str, Object | None] = field(default_factory=dict)
    services: Mapping[str, Object | None] = field(default_factory=dict)
    #: `Decision.ca`, from the decision before.
    ca: Pair | None = None
    #: What the listener serves, and on which port.
    pair: Pair | None = None
    port: int | None = None


@dataclass(frozen=True, kw_only=True)
class Decision:
    #: None until that is known, which leaves everything as it is.
    should_run: bool | None = None
    #: The pair to serve. With None, the one in service stays.
    pair: Pair | None = None
    #: The last usable CA of the proxy's own.
    ca: Pair | None = None
    #: The CA's Secret, if it has to be created.
    new_ca_secret: Object | None = None
    service: ServiceWrite | None = None
    faults: tuple[Fault, ...] = ()
    look_again: datetime | None = None


def decide(facts: Facts, now: datetime) -> Decision:
    config = facts.config
    runs = should_run(config, facts.control_plane_visible)
    decision = Decision(should_run=runs, ca=facts.ca)
    if config is None or runs is None:
        return decision
    if runs and config.tls_secret:
        decision = _with_users_pair(decision, config, facts, now)
    elif runs:
        decision = _with_own_leaf(decision, config, facts, now)
    return _with_service(decision, config, facts)


def should_run(config: Config | None, control_plane_visible: bool | None) -> bool | None:
    if config is None:
        return None
    if config.mode is not Mode.AUTO:
        return config.mode is Mode.ENABLED
    return None if control_plane_visible is None else not control_plane_visible


def secret_names(config: Config, ca_secret: str) -> list[str]:
    """The Secrets that `decide` needs while the proxy runs, the one with the key first."""
    names = (config.tls_secret, config.trust_secret) if config.tls_secret else (ca_secret,)
    return [name for name in names if name]


def _with_users_pair(decision: Decision, config: Config, facts: Facts, now: datetime) -> Decision:
    secrets = []
    for name in secret_names(config, facts.ca_secret):
        if name not in facts.secrets:
            return decision
        if (secret := facts.secrets[name]) is None:
            cause = f"Secret {facts.namespace}/{name} does not exist"
            return _with_fault(decision, Fault(Reason.MISSING, cause, "create it, or change tls"))
        secrets.append(secret)
    try:
        pair = certificate.users_pair(secrets[0], secrets[1] if config.trust_secret else None, now)
    except CertificateError as error:
        return _with_fault(decision, error.fault)
    return replace(decision, pair=pair, look_again=pair.leaf.not_after)


def _with_own_leaf(decision: Decision, config: Config, facts: Facts, now: datetime) -> Decision:
    """While the Secret is gone or unusable, callers still trust the last CA, so renewals come from that."""
    name = facts.ca_secret
    if secret := facts.secrets.get(name):
        try:
            decision = replace(decision, ca=certificate.read_ca(secret, now))
        except CertificateError as error:
            decision = _with_fault(decision, error.fault)
    elif name in facts.secrets:
        decision = replace(decision, new_ca_secret=certificate.new_ca_secret(facts.namespace, name, now))
    if decision.ca is None or date_fault(decision.ca, name, now):
        return decision
    if not secret and not (facts.pair and facts.pair.leaf.is_issued_by(decision.ca.leaf)):
        return decision  # There is nothing to renew, and the Secret may turn out to hold another CA.
    service = facts.services.get(facts.service)
    hosts = [config.host] if config.host else load_balancer.addresses(service)
    leaf = certificate.own_leaf(facts.pair, decision.ca, hosts, now)
    return replace(decision, pair=leaf, look_again=certificate.renewal(leaf, decision.ca))


def _with_service(decision: Decision, config: Config, facts: Facts) -> Decision:
    name, selector = facts.service, facts.pod_selector
    title, wanted = f"Service {facts.namespace}/{name}", None
    if decision.should_run and not config.host:
        if facts.port is None:  # We cannot listen, but other replicas may.
            return decision
        if not selector:
            cause = f"{title} needs the labels of the proxy's pods"
            remedy = "set RELOADER_POD_SELECTOR, or an endpoint in the ConfigMap"
            return _with_fault(decision, Fault(Reason.BAD_CONFIG, cause, remedy))
        wanted = load_balancer.wanted_service(facts.namespace, name, selector, facts.port)
    if name not in facts.services:
        return decision
    write = load_balancer.next_write(facts.services[name], wanted)
    if write.change is ServiceChange.NAME_TAKEN:
        cause = f"{title} was not made by the proxy, and is left alone"
        remedy = "delete it, or set its address as the endpoint"
        return _with_fault(decision, Fault(Reason.CONFLICT, cause, remedy))
    return decision if write.change is ServiceChange.NONE else replace(decision, service=write)


def _with_fault(decision: Decision, fault: Fault) -> Decision:
    return replace(decision, faults=(*decision.faults, fault))
