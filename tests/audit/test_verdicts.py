"""The audit of a whole cluster, with the real API server as the judge. The control plane is its own."""

import json
from contextlib import closing

from tests.audit import setups
from tests.audit.site import Site
from tests.harness.cluster import Namespace
from tests.harness.waiting import until

NOT_IN_FORCE = ("it was not called", "404")


def test_its_verdict_is_the_api_servers(own_cluster, tmp_path, stack, reloader):
    site = stack.enter_context(closing(Site(Namespace(own_cluster, tmp_path))))
    made = setups.all_of(site)
    # Each kind of object comes into force in the order of its making.
    for name in ("wants-a-client-cert", "mutating", "conversion-other-ca", "aggregated-down"):
        until(lambda name=name: not (made[name][0].call() or "").startswith(NOT_IN_FORCE), name)
    said = {name: hook.call() for name, (hook, *_) in made.items()}
    site.requests.clear()

    command = reloader("audit", "--json", KUBECONFIG=site.kubeconfig)

    assert command.exit_status() == 1, command.output()
    report = json.loads(command.output())
    by_object = {each["object"]: each for each in report["webhooks"]}
    found = {name: by_object.pop(hook.reference) for name, (hook, *_) in made.items()}
    assert not by_object and not report["ok"]
    assert {name: (each["state"], each["reason"]) for name, each in found.items()} == {
        name: (state, reason) for name, (_, state, reason) in made.items()
    }
    works = {name for name, each in found.items() if each["state"] in ("ok", "warning")}
    assert works == {name for name, words in said.items() if words is None}, said
    assert all(each["fix"] for each in found.values() if each["state"] != "ok")
    assert all(path.startswith(("/apis", "/openapi")) for path in site.requests)  # The aggregator's own.

    order = [(each["state"], each["impact"]) for each in report["webhooks"]]
    assert list(dict.fromkeys(order)) == [
        ("broken", "blocks"),
        ("broken", "skips"),
        ("unknown", "blocks"),
        ("warning", "blocks"),
        ("warning", "none"),
        ("ok", "blocks"),
    ]
    assert "a CA above the leaf" in found["ca-ending"]["message"]
    assert "with another key" in found["ca-made-again"]["message"]
    assert "intermediate" in found["intermediate-missing"]["fix"]
