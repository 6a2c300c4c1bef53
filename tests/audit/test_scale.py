"""The work and the report grow in step with the webhooks of one server."""

import cProfile
import json
import pstats
from datetime import UTC, datetime, timedelta

import pytest

from reloader.audit.controller import Controller
from reloader.audit.settings import Settings
from reloader.kube.client import connect
from reloader.kube.kubeconfig import default_loader
from tests.harness import certs

NOW = datetime.now(UTC)


@pytest.mark.parametrize("fault", [None, "untrusted", "expired", "no_service"])
async def test_four_times_the_webhooks_take_about_four_times_the_work(site, ca, fault):
    past = {"start": NOW - timedelta(days=9), "end": NOW - timedelta(days=1)} if fault == "expired" else {}
    leaf = ca.issue(site.host("web"), **past)
    site.namespace.put_secret("tls", leaf.files | {"ca.crt": ca.pem})
    site.service("web", selector={"app": "web"})
    site.pod("web", "tls")
    bundle = certs.new_ca("other").pem if fault == "untrusted" else ca.pem
    config = site.calls(
        f"gone-{site.namespace.name}" if fault == "no_service" else "web", site.serve(leaf), bundle
    )
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["secrets"]}
    hook = site.webhook("web", config, rules=[rule], objectSelector={})
    (first,) = site.cluster.get(hook.path)["webhooks"]
    settings = Settings(namespace=site.namespace.name, sync_period=timedelta(hours=1), metrics_address=None)

    async def work_for(count):
        """Calls of the product's functions, and bytes. Unlike time, they do not depend on the machine."""
        webhooks = [first | {"name": f"n{number}.{first['name']}"} for number in range(count)]
        site.cluster.patch(hook.path, {"webhooks": webhooks})
        async with connect(default_loader(str(site.kubeconfig))) as client:
            with cProfile.Profile() as profile:
                report = (await Controller(settings, client).audit()).as_json()
        assert [webhook["reason"] for webhook in report["webhooks"]] == [fault] * count
        calls = (each[0] for (file, *_), each in pstats.Stats(profile).stats.items() if "survey" in file)
        return sum(calls), len(json.dumps(report))

    few, many = await work_for(50), await work_for(200)

    assert many[0] < 4.5 * few[0] and many[1] < 4.5 * few[1]
