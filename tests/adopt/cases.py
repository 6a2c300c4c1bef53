"""A cluster as `adopt` has read it, made by hand."""

from datetime import UTC, datetime, timedelta

from cryptography import x509

from reloader.adopt.decide import decide
from reloader.adopt.inputs import Facts, Settings
from reloader.adopt.render import render
from reloader.issuer.config.definitions import Name
from reloader.kube.cabundles import VALIDATING, Entry, Reference, ServicePort
from reloader.survey.observations import WebhookBackend
from reloader.survey.pods import Mount, Pod
from reloader.survey.secrets import Secret, read_secret
from reloader.survey.webhooks import Webhook
from reloader.trust.chain import Chain
from reloader.webhooks.routes import Endpoint, Route
from reloader.webhooks.served import Answer, Served
from tests.audit.site import pod_spec
from tests.harness import certs

FAR = datetime.now(UTC) + timedelta(days=365)
CA, OTHER_CA = certs.new_ca(end=FAR), certs.new_ca("other CA", end=FAR)
LEAF = CA.issue("web.ns.svc", end=FAR)
CERTGEN = {"ca": CA.pem, "cert": LEAF.pem, "key": LEAF.key_pem}
#: As cert-manager's SelfSigned issuer makes it.
OWN_CA = certs.make("leaf", extensions=[(each.value, False) for each in LEAF.certificate.extensions])
RELEASE = {"meta.helm.sh/release-name": "a", "meta.helm.sh/release-namespace": "b"}
BOTH = certs.SERVER, certs.CLIENT
ON_SECRETS = {"rules": [{"operations": ["*"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"]}]}


def pair(*names, ca=CA, **options):
    return ca.issue(*(names or ["web.ns.svc"]), **{"end": FAR} | options).files


def ca_named(host, issuer=None):
    names = x509.SubjectAlternativeName([x509.DNSName(host)])
    return certs.make(
        "mesh", issuer=issuer, extensions=[(x509.BasicConstraints(True, None), True), (names, False)]
    )


def hook(name="web", service=None, ca=CA, url=None, **fields):
    called = None if url else ServicePort("ns", service or name, 443)
    entry = Entry(
        f"{service or name}.example.com",
        "",
        url or f"{called.name}.ns.svc",
        ca.pem if ca else b"",
        called,
    )
    return Webhook(reference=Reference(VALIDATING, name), entry=entry, **fields)


def decided(
    files=LEAF.files,
    *,
    hooks=(),
    mounts=None,
    more=None,
    named=("web",),
    pods=(),
    item=None,
    serving=(),
    started=None,
    facts=None,
    **metadata,
):
    """By default the object `web` calls the Service `web`, whose pod mounts the Secret `tls` with `files`.

    `serving` are the leaves that its replicas `web`, `web-1` and so on show in a handshake.
    """
    hooks, stored = tuple(hooks or [hook()]), {"tls": files} | (more or {})

    def secret(name):
        if stored.get(name) is None:
            return Secret(name=f"ns/{name}", mount=Mount(name), exists=False)
        data = {key: certs.b64(value) for key, value in stored[name].items()}
        about = {"namespace": "ns", "name": name} | metadata
        return read_secret({"metadata": about, "data": data} | (item or {}), Mount(name))

    backends = {}
    for service, spec in ({"web": pod_spec("tls")} | (mounts or {})).items():
        pod = Pod(f"pod/{service}", {}, spec, started=started)
        secrets = tuple(secret(each.secret) for each in pod.mounts)
        backends[ServicePort("ns", service, 443)] = WebhookBackend(
            route=Route(selector={"app": service}),
            pods=(pod,),
            secrets=secrets,
        )
    answers = {
        Endpoint("127.0.0.1", 9443, pod=f"ns/web-{index}".removesuffix("-0")): Answer(
            Chain([leaf.parsed]), is_finished=True
        )
        for index, leaf in enumerate(serving)
    }
    gathered = Facts(
        served={ServicePort("ns", "web", 443): Served(answers=answers)},
        named=tuple(Reference(VALIDATING, name) for name in named),
        webhooks=hooks,
        backends=backends,
        pods={"ns": (*(each.pods[0] for each in backends.values()), *pods)},
        labels={"ns": {"team": "a"}},
        signers={f"ns/{name}": Name("ns", f"{name}-signer") for name in stored},
        **facts or {},
    )
    return decide(gathered, datetime.now(UTC))


def printed(decision, **settings):
    return render(decision, Settings(objects=(), **settings))


def comments(decision):
    return " ".join(
        word for line in printed(decision).splitlines() if line[0] == "#" for word in line[1:].split()
    )


def commands(decision, **settings):
    lines = printed(decision, **settings).splitlines()
    return [line.partition("$ ")[2] for line in lines if "  $ " in line]


def outline(decision):
    return [
        ([each.partition("/")[2] for each in one["inject"]], [each["secret"] for each in one["targets"]])
        for one in decision.definitions
    ]
