"""Our verdict on a chain and a caBundle, with the real API server as the judge."""

import base64
import itertools
import math
import ssl
from datetime import UTC, datetime

import pytest

from reloader.errors import CertificateError
from reloader.pki.cabundle import cas_in
from reloader.pki.certificate import parse_chain
from reloader.pki.checks import check_servable
from reloader.pki.pair import read_pair
from reloader.pki.paths import Paths, find_paths, refused_anywhere
from reloader.tls.contexts import as_file, server_context
from reloader.trust.bundle import LONG_AGO, Bundle
from reloader.trust.chain import Chain
from tests.harness import chains
from tests.harness import forge as f
from tests.harness.certs import HOUR, b64
from tests.harness.cluster import rule
from tests.harness.waiting import free_port, until
from tests.harness.webhook import Registration, TlsServer, Webhook
from tests.issuer.site import Site

# pytest resets the filter that pki/loading.py sets. The tests that run the command check its real log.
pytestmark = pytest.mark.filterwarnings("ignore:Parsed a serial number", "ignore:Attribute's length")

KIB = 1024
#: Kubernetes 1.33 is the first to be built with Go 1.24, which understands their critical policy extensions.
ACCEPTED_FROM_1_33 = [
    "a required policy",
    "a required policy, by anyPolicy above",
    "a required policy, by anyPolicy below",
    "a policy that only the root requires",
    "a mapping that nothing depends on",
]
#: Each is accepted by some API server before 1.34, and stops working with an upgrade.
ONCE_ACCEPTED = {
    "a critical key identifier",
    "a critical key identifier in the root",
    "a critical authority key identifier",
    "critical information access",
    "a policy twice",
    "a negative serial",
    "a negative serial in the intermediate",
    "a negative serial in the root",
    "a needless issuer that Go cannot parse",
    "an RSA-734 root",
    "an RSA-8676 intermediate",
    "a bare wildcard",
    "a wildcard over an exclusion",
    "an intermediate's name outside a constraint",
}


class Judge:
    """Has the API server call a server of ours with a case's chain, under that case's caBundle."""

    def __init__(self, namespace, stack):
        self._cluster, self._numbers = namespace.cluster, itertools.count()
        self.minor = int(namespace.cluster.get("/version")["minor"])
        self._context = front = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        front.set_ciphers("DEFAULT:@SECLEVEL=0")
        front.sni_callback = lambda connection, *_: setattr(connection, "context", self._context)
        self._port = stack.enter_context(TlsServer(front)).port
        self._registration = Registration(namespace, self._port)

    def accepts(self, case, context=None):
        """By default the chain is served as it is, with OpenSSL's own scruples turned off."""
        if context is None:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.set_ciphers("DEFAULT:@SECLEVEL=0")
            with as_file(b"".join(case.files.values())) as path:
                context.load_cert_chain(path)
        self._context = context
        # Either outcome quotes the webhook's name, which shows that the change is in force.
        hook = f"case-{next(self._numbers)}.example.com"
        config = {"url": f"https://{case.host}:{self._port}", "caBundle": b64(case.ca_bundle)}
        changes = {"/webhooks/0/name": hook, "/webhooks/0/clientConfig": config}
        patch = [{"op": "add", "path": path, "value": value} for path, value in changes.items()]
        self._cluster.patch(self._registration.path, patch)
        said = until(lambda: hook in (said := self._registration.admit("denied") or "") and said)
        assert any(words in said for words in ("denied the request", "tls: ", "root certificates")), said
        return "denied the request" in said


@pytest.fixture
def judge(namespace, stack):
    return Judge(namespace, stack)


def paths_of(case):
    try:
        return find_paths(parse_chain(each.der for each in case.chain), cas_in(case.ca_bundle))
    except CertificateError as error:
        return Paths((), error.cause)


def we_trust(case):
    """The verifier alone, on the chain as it is."""
    return bool(paths_of(case).valid_at(datetime.now(UTC))) and case.chain[0].parsed.covers(case.host)


def ruling_on(case):
    bundle = Bundle("validating/policy", case.host, dict.fromkeys(cas_in(case.ca_bundle), LONG_AGO))
    return bundle.rule_on(Chain.of(read_pair(case.files)), datetime.now(UTC))


def our_objection(case):
    """What the sidecar has against the Secret, or None."""
    try:
        pair = read_pair(case.files)
        check_servable(pair, datetime.now(UTC))
    except CertificateError as error:
        return str(error)
    if fault := refused_anywhere(pair.chain):
        return str(fault)
    paths = find_paths(pair.chain, cas_in(case.ca_bundle))
    if paths.valid_at(datetime.now(UTC)) and pair.leaf.covers(case.host):
        return None
    return paths.obstacle or "untrusted"


def failing(cases, holds):
    return [name for name, case in cases.items() if not holds(case)]


def test_what_the_api_server_accepts_we_trust_and_can_serve(judge):
    cases = {name: case for name, case in chains.accepted().items() if name not in ACCEPTED_FROM_1_33}

    assert failing(cases, judge.accepts) == []
    assert failing(cases, we_trust) == []
    assert {name: said for name, case in cases.items() if (said := our_objection(case))} == {}
    assert failing(cases, lambda case: judge.accepts(case, server_context(read_pair(case.files)))) == []


def test_what_only_a_recent_api_server_accepts_is_unverifiable(judge):
    cases = chains.accepted()

    faults = {name: fault for name, case in cases.items() if (fault := ruling_on(case).fault)}

    assert list(faults) == ACCEPTED_FROM_1_33
    for name, fault in faults.items():
        assert (fault.reason, "only from Kubernetes 1.33" in str(fault)) == ("unverifiable", True)
        assert judge.accepts(cases[name]) == (judge.minor >= 33)
        assert our_objection(cases[name]) is None


@pytest.mark.parametrize(
    ("size", "accepted_from", "reason"),
    [
        (64 * KIB, 0, None),
        (64 * KIB + 1, 32, "unverifiable"),
        (256 * KIB, 32, "unverifiable"),
        (256 * KIB + 1, math.inf, "untrusted"),
    ],
)
def test_a_chain_must_fit_in_the_handshake(judge, size, accepted_from, reason):
    case = chains.of_size(size)

    fault = ruling_on(case).fault

    assert judge.accepts(case) == (judge.minor >= accepted_from)
    assert (fault and fault.reason) == reason
    assert reason != "unverifiable" or "only from Kubernetes 1.32" in str(fault)
    assert bool(our_objection(case)) == (reason == "untrusted")


def test_what_the_api_server_refuses_we_refuse_and_explain(judge):
    cases = chains.refused()

    accepted = set(failing(cases, lambda case: not judge.accepts(case)))
    assert accepted <= (ONCE_ACCEPTED if judge.minor < 34 else set())
    assert failing(cases, lambda case: not we_trust(case)) == []
    assert failing(cases, lambda case: all(path.is_certain for path in paths_of(case).found)) == []
    objections = {name: our_objection(case) for name, case in cases.items()}
    assert {
        name: said for name, said in objections.items() if not said or cases[name].words not in said
    } == {}


def test_what_we_cannot_judge_is_neither_trusted_nor_ruled_out(judge):
    cases = chains.not_judged().values()

    assert [judge.accepts(case) for case in cases] == [judge.minor >= 33, True, True, False, False]
    assert [[path.is_certain for path in paths_of(case).found] for case in cases] == [[False]] * 5


def test_what_we_do_not_publish_though_go_takes_it_is_listed_with_a_remedy(judge):
    cases = chains.not_published()

    assert failing(cases, judge.accepts) == []
    assert failing(cases, we_trust) == []
    assert (
        failing(cases, lambda case: all(w in (our_objection(case) or "") for w in (case.words, "; "))) == []
    )


def only_json(running):
    """A Python warning would be a line of plain text, or a record of its own."""
    return len(running.records()) == len(running.output().splitlines()) and "Warning" not in running.output()


def test_the_sidecar_keeps_a_working_pair_from_renewals_that_cannot_work(namespace, sidecar, stack):
    ca, middle = chains.ROOT, chains.ROOT.ca()
    namespace.rotate((first := ca.leaf()).files)
    running = sidecar().publishes(first)
    server = stack.enter_context(Webhook(running.directory))
    registration = Registration(namespace, server.port, ca_bundle=ca.pem).wait_in_force()

    for files, reason, words in [
        (ca.leaf(**chains.p256(explicit=True)).files, "malformed", "-param_enc named_curve"),
        (ca.leaf(serial=-5).files, "malformed", "a negative serial number"),
        (ca.leaf(subject=f.name("R&D", f.PRINTABLE)).files, "malformed", "with UTF8String names"),
        (chains.of_size(300 * KIB).files, "too_large", "the 256 KiB that Go reads"),
        (middle.files | {"tls.crt": middle.leaf().pem + middle.pem}, "key_mismatch", "the leaf's key"),
    ]:
        secret = namespace.rotate(files)
        record = running.logged(f"rejected Secret {namespace.name}/{secret}")
        assert (record["reason"], words in record["message"]) == (reason, True), record
        running.publishes(first).shows("reloader_publishes_total", 1)
        assert registration.admit() is None
    assert only_json(running)


def test_the_sidecar_publishes_odd_pairs_that_work(namespace, cluster, sidecar, stack):
    odd, old_kubeadm = f.root(critical=f.FALSE), f.root(serial=0, subject="kubernetes")
    roots = b"".join(each.pem for each in (f.root(), odd, old_kubeadm, f.root(serial=-1)))
    cross = f.root(subject="old").ca(subject="kubernetes", key=old_kubeadm.key, end=-HOUR)
    # Of Secrets made in one second, the newest is the one whose leaf begins last.
    own_ca = f.root(f.alternative_names(chains.LOOPBACK), subject="self-signed", start=-HOUR)
    namespace.rotate((first := odd.leaf()).files | {"ca.crt": roots})
    kubeconfig = namespace.kubeconfig(certificate_authority_data=b64(roots + cluster.ca.pem))
    running = sidecar(KUBECONFIG=kubeconfig).publishes(first)
    assert (running.directory / "ca.crt").read_bytes() == roots
    server = stack.enter_context(Webhook(running.directory))
    registration = Registration(namespace, server.port, ca_bundle=roots + own_ca.pem).wait_in_force()

    for leaf, *issuers in [
        [odd.leaf(f.basic_constraints(f.integer(0)))],
        [old_kubeadm.leaf(serial=0), cross, old_kubeadm],
        [own_ca],
    ]:
        namespace.rotate(leaf.files | {"tls.crt": b"".join(each.pem for each in (leaf, *issuers))})
        running.publishes(leaf)
        until(lambda: server.watcher.current == read_pair(leaf.files).info)  # noqa: B023
        assert registration.admit() is None
    assert only_json(running)


def test_the_gate_holds_what_go_would_refuse(namespace, sidecar, stack):
    ca, rsa_ca, joined = f.root(), f.root(subject="rsa", key="rsa"), f.root(subject="joined")
    constrained = f.root(f.name_constraints(permit=[chains.DIRECTORY]), subject="constrained")
    ca_bundle = ca.pem + rsa_ca.pem + constrained.pem + joined.pem.rstrip() + f.root().pem
    namespace.rotate((first := ca.leaf()).files)
    registration = Registration(namespace, port := free_port(), ca_bundle=ca_bundle)
    reads = rule("admissionregistration.k8s.io", "validatingwebhookconfigurations", "list watch")
    running = sidecar(trust=registration.reference, settle=0, KUBECONFIG=namespace.kubeconfig(None, [reads]))
    stack.enter_context(Webhook(running.publishes(first).directory, port))
    registration.wait_in_force()

    for leaf in (rsa_ca.leaf(salt=chains.LONGEST_SALT), constrained.leaf(), joined.leaf()):
        secret = namespace.rotate(leaf.files)
        assert running.logged(f"holding Secret {namespace.name}/{secret}")["reason"] == "untrusted"
        running.publishes(first).shows("reloader_publishes_total", 1)
        assert registration.admit() is None


def test_a_takeover_keeps_cas_that_cryptography_cannot_parse_byte_for_byte(namespace, reloader, stack):
    theirs = [f.root(critical=f.FALSE), f.root(serial=0), f.root(subject=f.name("R&D", f.PRINTABLE))]
    server = stack.enter_context(TlsServer(server_context(read_pair(theirs[0].leaf().files))))
    registration = Registration(namespace, server.port, ca_bundle=b"".join(ca.pem for ca in theirs))
    site = Site(namespace, reloader)
    site.define(inject=[registration.reference])

    # The second run starts from what the first has stored.
    runs = [site.once(), site.once()]

    config = namespace.cluster.get(registration.path)["webhooks"][0]["clientConfig"]
    ca_bundle = base64.b64decode(config["caBundle"])
    assert all(pem in ca_bundle for pem in (site.files("ca")["tls.crt"], *(ca.pem for ca in theirs)))
    assert registration.wait_in_force().admit() is None
    assert "does not describe" not in runs[1].output()
    assert all(map(only_json, runs))
