"""The results of handshakes with the replicas behind one entry."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from reloader.errors import Fault
from reloader.trust.chain import Chain
from reloader.webhooks.routes import Endpoint, Route


@dataclass(frozen=True)
class Answer:
    """The result of dialling one endpoint has a chain, a fault, or both."""

    chain: Chain | None = None
    fault: Fault | None = None
    #: Whether the API server would meet that fault too.
    is_certain: bool = False
    #: Whether the fault was met at the pod's loopback, where a port-forward ends.
    was_forwarded: bool = False
    #: Whether the handshake got far enough to prove that the server has the leaf's key. Anyone can show
    #: a certificate.
    is_finished: bool = False


@dataclass(frozen=True)
class Served:
    route: Route = field(default_factory=Route)
    #: If the route could not be read, or its endpoints were not dialled in time, this says why.
    unseen: Fault | None = None
    #: Endpoints that are not ready are included.
    answers: Mapping[Endpoint, Answer] = field(default_factory=dict)

    @property
    def chains(self) -> dict[Endpoint, Chain]:
        """Return the chain of each ready endpoint that finished a handshake. None has been verified."""
        return {
            endpoint: answer.chain
            for endpoint, answer in self.answers.items()
            if endpoint.is_ready and answer.is_finished and answer.chain
        }

    @property
    def gap(self) -> Fault | None:
        """Return why `chains` is empty or lacks a ready replica, or None if it is complete."""
        if fault := self.unseen or self.route.fault:
            return fault
        for endpoint, answer in self.answers.items():
            if endpoint.is_ready and answer.fault and not (answer.is_finished and answer.chain):
                return answer.fault.about(str(endpoint))
        return None
