"""What the soak runs: two API servers, two issuers, and four replicas of a fail-closed webhook."""

import json
import random
import signal
import ssl
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509

from benchmarks.soak.lag import Lag
from tests.harness.certs import new_ca, served
from tests.harness.cluster import Cluster, Namespace, Refused, documented_rules
from tests.harness.command import Reloader, Sidecar, clean_environment, with_clock_ahead
from tests.harness.controlplane import Daemon
from tests.harness.lagging import second_api_server
from tests.harness.relay import Relay
from tests.harness.waiting import free_port, until
from tests.harness.webhook import Registration
from tests.issuer.site import Site, inject_rules

SETTLE = 3
SKEWS = (-2, 0, 2)
#: A CA signs for a few seconds, and leaves the caBundle when it expires.
SIGNER = {"lifetime": "90s", "refresh": "3100ms"}
SECRET = "server"
TOKEN_SECONDS = 7 * 86400
SERVER = Path(__file__).with_name("server.py")


class StuckReplica:
    """A pod that keeps the leaf of the manager before us, as a server does that never reloads."""

    def __init__(self, rig: "Rig", ports: tuple[int, int], files: dict[str, bytes]) -> None:
        self.ports, directory = ports, rig.folder / "stuck"
        directory.mkdir()
        for name, content in files.items():
            (directory / name).write_bytes(content)
        command, log = [sys.executable, SERVER, *ports, directory], rig.folder / "server-stuck.log"
        self.processes = [rig.stack.enter_context(Daemon(command, log, env=clean_environment()))]

    def picked(self) -> AbstractContextManager[bool]:
        return nullcontext(True)


class Replica:
    """A pod behind the trust gate. It gets admissions only while it is in the Service."""

    def __init__(
        self, rig: "Rig", ports: tuple[int, int], relay: Relay, *, is_embedded: bool = False
    ) -> None:
        self.ports, self.relay, self.is_embedded = ports, relay, is_embedded
        self.sidecar: Sidecar | None = None
        self._rig = rig
        self.account = rig.namespace.account(cluster_rules=documented_rules("ClusterRole"))
        self._token_file = rig.folder / f"{self.account}.token"
        self._set_token(rig.namespace.token(self.account, expirationSeconds=TOKEN_SECONDS))
        self._kubeconfig = rig.namespace.kubeconfig(
            user={"tokenFile": str(self._token_file)}, server=relay.url
        )
        self._containers = rig.stack.enter_context(ExitStack())
        self._changed = threading.Condition()
        self._is_ready, self._in_flight = False, 0

    @property
    def processes(self) -> list[Daemon]:
        return [self.server, self.sidecar] if self.sidecar else [self.server]

    def start(self, skew: int) -> None:
        """From nothing, as a new pod does."""
        rig, source = self._rig, [SECRET, SETTLE]
        if not self.is_embedded:
            self.sidecar = Sidecar(
                rig.folder,
                secret=SECRET,
                settle=SETTLE,
                KUBECONFIG=self._kubeconfig,
                program=with_clock_ahead(skew),
            )
            source = [self._containers.enter_context(self.sidecar).directory]
        environment = clean_environment() | {"KUBECONFIG": str(self._kubeconfig)}
        command, log = (
            [sys.executable, SERVER, *self.ports, *source],
            rig.folder / f"server-{self.ports[0]}.log",
        )
        self.server = self._containers.enter_context(Daemon(command, log, env=environment))
        self.server.until(self._serves_the_issuers_leaf, "it was ready", timeout=120)
        self._is_ready = True

    def stop(self) -> None:
        """Leave the Service first, as a pod does. A request cut by a kill says nothing about certificates."""
        with self._changed:
            self._is_ready = False
            self._changed.wait_for(lambda: not self._in_flight)
        self._containers.close()

    @contextmanager
    def picked(self) -> Iterator[bool]:
        with self._changed:
            is_ready = self._is_ready
            self._in_flight += 1
        try:
            yield is_ready
        finally:
            with self._changed:
                self._in_flight -= 1
                self._changed.notify_all()

    @contextmanager
    def with_a_bad_token(self) -> Iterator[None]:
        token = self._token_file.read_text()
        self._set_token("revoked")
        yield
        self._set_token(token)

    def _set_token(self, token: str) -> None:
        staged = self._token_file.with_suffix(".new")
        staged.write_text(token)
        staged.replace(self._token_file)

    def signer(self) -> str | None:
        """The CA of the leaf that it serves now."""
        anyone = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        anyone.check_hostname, anyone.verify_mode = False, ssl.CERT_NONE
        try:
            return x509.load_der_x509_certificate(served(self.ports[1], anyone)).issuer.rfc4514_string()
        except OSError:
            return None

    def _serves_the_issuers_leaf(self) -> bool:
        """A new pod that finds only a stranger's Secret serves that, and its readinessProbe keeps it out."""
        return self._rig.namespace.name in (self.signer() or "")


class Rig:
    def __init__(self, cluster: Cluster, folder: Path, stack: ExitStack, chance: random.Random) -> None:
        self.folder, self.stack, self.chance = folder, stack, chance
        self.namespace = Namespace(cluster, folder)
        self.lagging, etcd = stack.enter_context(second_api_server(cluster))
        ports = [free_port() for _ in range(8)]
        end = datetime.now(UTC) + timedelta(days=36500)
        their_ca = new_ca("the manager before us", end=end)
        theirs = their_ca.issue(end=end).files
        self.registration = Registration(self.namespace, *ports, ca_bundle=their_ca.pem)
        selectors = [
            {"op": "add", "path": f"/webhooks/{index}/objectSelector/matchLabels/port", "value": str(port)}
            for index, port in enumerate(ports)
        ]
        cluster.patch(self.registration.path, selectors)
        self.site = Site(
            self.namespace, lambda *arguments, **settings: Reloader(folder, *arguments, **settings)
        )
        self.site.create(SECRET, theirs)
        self.theirs, self.their_ca = theirs, their_ca.certificate
        self.namespace.grant(self.site.account, inject_rules([self.registration.reference]))
        self.configure(hand_back=False)
        self.stuck = StuckReplica(self, (ports[6], ports[7]), theirs)

        prompt, late = (stack.enter_context(Relay(each)) for each in (cluster, self.lagging))
        self.relays = [prompt, late]
        self.issuers = [self.new_issuer(relay, 0) for relay in self.relays]
        stack.callback(lambda: [each.kill() for each in self.issuers])
        self.replicas = [
            Replica(self, (ports[0], ports[1]), prompt),
            Replica(self, (ports[2], ports[3]), late),
            Replica(self, (ports[4], ports[5]), prompt, is_embedded=True),
        ]
        self.called: list[Replica | StuckReplica] = [*self.replicas, self.stuck]
        for replica in self.replicas:
            replica.start(chance.choice(SKEWS))
        for port in ports:
            for server in (cluster, self.lagging):
                until(
                    lambda port=port, server=server: not self.admit(server, port, "denied"),
                    "the webhook to be in force",
                )
        # Catching up takes a while, so it starts at half of the settle time.
        self.lag = Lag(cluster, self.lagging, etcd, self.registration.path, limit=SETTLE / 2)

    def configure(self, *, hand_back: bool) -> None:
        """In one step, as the kubelet updates a mounted ConfigMap."""
        keys, staged = {"followWithin": "10s", "handBack": hand_back}, self.folder / "issuer.new"
        self.site.define(inject=[self.registration.reference], keys=keys, grant=False, path=staged, **SIGNER)
        staged.replace(self.site.config)

    def is_taken_over(self) -> bool:
        """Whether the Secret has a leaf of the issuers', and each replica that reloads serves one."""
        files, ours = self.site.files(SECRET), self.namespace.name
        try:
            is_ours = ours in x509.load_pem_x509_certificate(files["tls.crt"]).issuer.rfc4514_string()
        except (KeyError, ValueError):
            return False
        return is_ours and all(ours in (replica.signer() or "") for replica in self.replicas)

    def is_handed_back(self) -> bool:
        """Whether the issuers say so, and the earlier manager's pair and CA alone are in place."""
        notes = self.site.secret("ca")["metadata"]["annotations"]
        return (
            notes.get("webhook-cert-reloader/hand-back") == "done"
            and self.site.files(SECRET).items() >= self.theirs.items()
            and self.site.ca_bundle(self.registration) == [self.their_ca]
        )

    def names_the_stuck_replica(self) -> bool:
        """Whether an issuer has logged that it is stale."""
        words = f"127.0.0.1:{self.stuck.ports[0]} still serves an earlier leaf"
        return any(words in log.read_text() for log in self.folder.glob("reloader-*.log"))

    def new_issuer(self, relay: Relay, skew: int) -> Reloader:
        return self.site.issuer(
            settle=SETTLE, KUBECONFIG=self.site.through(relay), program=with_clock_ahead(skew)
        )

    @contextmanager
    def holding_a_stranger(self) -> Iterator[None]:
        """The Secret has an untrusted leaf, and the issuers are frozen, so that they cannot repair it."""
        for issuer in self.issuers:
            issuer.process.send_signal(signal.SIGSTOP)
        self.site.patch_files(SECRET, new_ca("stranger").issue().files)
        time.sleep(SETTLE / 2)  # For the lagging API server's watches.
        yield
        for issuer in self.issuers:
            issuer.process.send_signal(signal.SIGCONT)

    def admit(self, server: Cluster, port: int, name: str) -> str | None:
        """None if the webhook's own answer came back, else what did."""
        config_map = {"metadata": {"name": name, "labels": {"admit": "true", "port": str(port)}}}
        try:
            server.post(f"{self.namespace.path}/configmaps?dryRun=All", config_map)
        except Refused as error:
            words = json.loads(str(error).partition(": ")[2])["message"]
            return None if name == "denied" and "denied the request" in words else words
        return "it was admitted, so the webhook was not asked" if name == "denied" else None
