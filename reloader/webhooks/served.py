"""What the replicas behind one entry were seen to serve. Pure."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from reloader.errors import Fault
from reloader.trust.chain import Chain
from reloader.webhooks.routes import Endpoint, Route


@dataclass(frozen=True)
class Answer:
    """What came of dialling one endpoint. It has a chain, a fault, or both."""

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
    #: Why the route could not be read, or its endpoints were not dialled in time.
    unseen: Fault | None = None
    #: Of the endpoints that are not ready too.
    answers: Mapping[Endpoint, Answer] = field(default_factory=dict)

    @property
    def chains(self) -> dict[Endpoint, Chain]:
        """By the ready endpoints that finished a handshake for the called host. None has been verified."""
        return {
            endpoint: answer.chain
            for endpoint, answer in self.answers.items()
            if endpoint.is_ready and answer.is_finished and answer.chain
        }

    @property
    def gap(self) -> Fault | None:
        """Why `chains` does not speak for every ready replica, or is empty. None if it does."""
        if fault := self.unseen or self.route.fault:
            return fault
        for endpoint, answer in self.answers.items():
            if endpoint.is_ready and answer.fault and not (answer.is_finished and answer.chain):
                return answer.fault.about(str(endpoint))
        return None
