"""The facts on one webhook, made by hand for the decisions that need pods to come about."""

from datetime import UTC, datetime

from reloader.audit.backend import Backend
from reloader.audit.decide import decide
from reloader.audit.facts import Facts
from reloader.audit.pods import Mount, Pod
from reloader.audit.secrets import read_secret
from reloader.audit.webhooks import Webhook, Writer
from reloader.kube.cabundles import Entry, Reference, ServicePort
from reloader.trust.chain import Chain
from reloader.webhooks.routes import Endpoint, Route
from reloader.webhooks.served import Answer
from tests.harness.certs import b64

HOST = "web.team.svc"
POD = Pod("pod/web-0", {"app": "web"}, {"containers": []})
MOUNT = Mount("tls")


def secret(files, mount=MOUNT, **metadata):
    data = {key: b64(value) for key, value in files.items()}
    return read_secret({"metadata": {"namespace": "team", "name": "tls"} | metadata, "data": data}, mount)


def judged(ca_bundle, *served, stored=None, pods=(POD,), unready=(), route=None, hook=None, **facts):
    """Replica `web-N` gives the Nth of `served`, which is a leaf or an Answer. `hook` is for the Webhook."""
    answers = {
        Endpoint("127.0.0.1", 9443, index not in unready, f"team/web-{index}"): (
            each if isinstance(each, Answer) else Answer(Chain([each.certificate]))
        )
        for index, each in enumerate(served)
    }
    hook = {"object": "validating/web", "name": "a.example.com", "writer": None} | (hook or {})
    webhook = Webhook(
        reference=Reference.parse(hook.pop("object")),
        entry=Entry(hook.pop("name"), "", HOST, ca_bundle, ServicePort("team", "web", 443)),
        writer=Writer(writer) if (writer := hook.pop("writer")) else None,
        **hook,
    )
    backend = Backend(route=route or Route(tuple(answers)), pods=pods, secret=stored)
    return decide(Facts(webhook=webhook, backend=backend, answers=answers, **facts), datetime.now(UTC))
