"""The facts on one webhook, made by hand for the decisions that need pods to come about."""

from datetime import UTC, datetime, timedelta

from reloader.issuer.config.definitions import Name
from reloader.issuer.config.parse import parse_config
from reloader.issuer.deployment import IssuerDeployment
from reloader.kube.cabundles import Entry, Reference, ServicePort
from reloader.survey.decide import decide
from reloader.survey.observations import DeployedDefinition, Facts, WebhookBackend
from reloader.survey.pods import Mount, Pod
from reloader.survey.secrets import Secret, read_secret
from reloader.survey.webhooks import Webhook, WebhookIndex, Writer
from reloader.trust.chain import Chain
from reloader.webhooks.routes import Endpoint, Route
from reloader.webhooks.served import Answer
from tests.harness import certs
from tests.harness.certs import HOUR, b64

HOST = "web.team.svc"
POD = Pod("pod/web-0", {"app": "web"}, {"containers": []}, workload="deployment/web")
MOUNT = Mount("tls")
#: Mounted, by an audit that may not read it.
UNREAD = Secret(name="team/tls", mount=MOUNT, exists=None)


DAY = 24 * HOUR
NOW = datetime.now(UTC)
CA, OTHER = (certs.new_ca(name, start=NOW - 900 * DAY, end=NOW + 900 * DAY) for name in ("ours", "other"))


def leaf(ca=CA, age=10, left=80, host=HOST):
    return ca.issue(host, start=NOW - age * DAY, end=NOW + left * DAY)


GOOD, EXPIRED = leaf(), leaf(age=90, left=-1)


def secret(files, mount=MOUNT, writer=None, **metadata):
    data = {key: b64(value) for key, value in files.items()}
    if writer:
        fields = {"f:data": {f"f:{key}": {} for key in files}}
        metadata["managedFields"] = [{"manager": writer, "fieldsV1": fields}]
    return read_secret({"metadata": {"namespace": "team", "name": "tls"} | metadata, "data": data}, mount)


def webhook(ca_bundle=b"", object="validating/web", name="a.example.com", writer=None, **fields):
    pointer = "/webhooks/0/clientConfig" if name else "/spec"
    return Webhook(
        reference=Reference.parse(object),
        entry=Entry(name, pointer, HOST, ca_bundle, ServicePort("team", "web", 443)),
        writer=Writer(writer) if writer else None,
        **fields,
    )


def judged(
    ca_bundle,
    *served,
    stored=UNREAD,
    pods=(POD,),
    unready=(),
    route=None,
    hook=None,
    proxied=(),
    port=9443,
    **facts,
):
    """Replica `web-N` gives the Nth of `served`, a leaf or an Answer, and the Nth of `proxied`."""
    answers = {
        Endpoint("127.0.0.1", port, index not in unready, f"team/web-{index}"): (
            each if isinstance(each, Answer) else Answer(Chain([each.parsed]))
        )
        for index, each in enumerate(served)
    }
    own = webhook(ca_bundle, **hook or {})
    backend = WebhookBackend(
        route=route or Route(tuple(answers)), pods=pods, secrets=(stored,) if stored else ()
    )
    facts = {
        "index": WebhookIndex([own], is_complete=True),
        "proxy_results": dict(zip(answers, proxied, strict=False)),
    } | facts
    return decide(Facts(webhook=own, backend=backend, answers=answers, **facts), datetime.now(UTC))


def deployed(key="config.yaml", identity=""):
    """A definition that the Deployment certs/issuer runs."""
    config = b"certificates: [{signer: {secret: ca}, targets: [{secret: tls, service: web}]}]"
    deployment = IssuerDeployment(Name("certs", "issuer"), "config", key, "team", identity, "", True, {})
    return DeployedDefinition(deployment, *parse_config(config, "team", timedelta()))


def outcome(decision):
    return [(each.state, each.fault.reason) for each in decision.findings]


def commands(decision):
    """The steps of its first fix, without the checks and the saving that every fix has."""
    script = decision.findings[0].script
    return [*script.fail_open, *script.steps, *script.undo] if script else []
