"""One odd object, or one odd entry in it, is one fault. The rest goes on."""

import json

import pytest

from reloader.audit import controller
from reloader.audit.settings import Settings
from reloader.kube.cabundles import Reference
from reloader.kube.client import connect
from reloader.kube.kubeconfig import default_loader
from reloader.survey import discovery, surveyor
from tests.every_role.test_odd_objects import ROLE
from tests.harness.gated import Gated
from tests.harness.waiting import free_port
from tests.harness.webhook import Registration
from tests.issuer.site import Site


def add_an_entry_that_cannot_be_dialled(cluster, registration):
    odd = cluster.get(registration.path)["webhooks"][0] | {"name": "odd.example.com"}
    odd["clientConfig"]["url"] = "https://127.0.0.1]:1/"
    odd["objectSelector"] = {"matchLabels": {"admit": "never"}}
    cluster.patch(registration.path, [{"op": "add", "path": "/webhooks/-", "value": odd}])


def test_the_sidecar_and_the_tools_go_on(namespace, cluster, sidecar, reloader, stack):
    gated = Gated(namespace, sidecar, stack)
    add_an_entry_that_cannot_be_dialled(cluster, gated.registration)
    running = gated.serve()
    running.publishes(gated.write(gated.ca.issue()))

    admin, reference = namespace.kubeconfig(user={"token": cluster.token}), gated.registration.reference
    audit = reloader("audit", "--json", reference, KUBECONFIG=admin)
    adopt = reloader("adopt", reference, KUBECONFIG=admin)

    assert (audit.exit_status(), adopt.exit_status()) == (1, 1)
    odd, sound = json.loads(audit.output())["webhooks"]
    assert (odd["webhook"], odd["state"]) == ("odd.example.com", "broken")
    assert odd["message"] == "'127.0.0.1]', in its `url`, is no host name"
    assert sound["state"] == "ok"
    assert "Traceback" not in adopt.output()


def test_the_issuer_goes_on(namespace, cluster, reloader):
    site, registration = Site(namespace, reloader), Registration(namespace, free_port())
    add_an_entry_that_cannot_be_dialled(cluster, registration)
    site.define(inject=[registration.reference])

    site.once()

    assert site.ca_bundle(registration) == [site.issued()]


@pytest.mark.parametrize(("module", "reader"), [(discovery, "webhooks_in"), (surveyor, "decide")])
async def test_a_reader_that_trips_costs_the_audit_one_row(namespace, cluster, monkeypatch, module, reader):
    odd, sound = (Registration(namespace, 0, name=f"{namespace.name}-{name}") for name in ("odd", "sound"))
    read = getattr(module, reader)

    def tripping(*arguments):
        about = arguments[0].webhook.reference if reader == "decide" else arguments[0]
        if about.name == f"{namespace.name}-odd":
            raise KeyError("a private key")
        return read(*arguments)

    monkeypatch.setattr(module, reader, tripping)
    settings = Settings(**ROLE, objects=tuple(Reference.parse(each.reference) for each in (odd, sound)))
    async with connect(default_loader(str(namespace.kubeconfig(user={"token": cluster.token})))) as client:
        report = await controller.Controller(settings, client).audit()

    reasons = {row["object"]: row["reason"] for row in report.as_json()["webhooks"]}
    assert reasons == {odd.reference: "not_understood", sound.reference: "unreachable"}
    assert "a private key" not in json.dumps(report.as_json())
