"""Whatever its id, each of kopf's handlers gets a webhook that the API server takes."""

import json

import pytest

from tests.embedded.rig import KOPF_LOGIN, Service, documented_rbac, python, serves, write_example
from tests.harness.cluster import MUTATING, VALIDATING
from tests.harness.waiting import free_port

IDS = ["check-owner", "Check_Owner", "check.owner", "check/owner", "_private_", "a b%", "größe", "x" * 300]
HANDLERS = f"""
def check_owner(warnings, param, **_):
    warnings.append(param)

def make():
    def local(warnings, param, **_):
        warnings.append(param)
    return local

cases = [(check_owner, {{}}), (check_owner, {{"field": "data.someKey"}}), (make(), {{}}), (make(), {{}})]
cases += [(lambda warnings, param, **_: warnings.append(param), {{}})]
cases += [(check_owner, {{"id": each}}) for each in {IDS}]
for number, (fn, options) in enumerate(cases):
    kopf.on.validate("v1", "configmaps", labels=LABELS, param=f"v{{number}}", **options)(fn)
kopf.on.mutate("v1", "configmaps", labels=LABELS, param="m", id="Set_Owner")(check_owner)
"""


@pytest.mark.parametrize(
    ("address", "kept"),
    [('service="webhook"', "/check-owner"), ('hostnames="127.0.0.1"', "/check_owner")],
    ids=["service", "url"],
)
def test_every_handler_is_called(cluster, namespace, stack, tmp_path, address, kept):
    name, port = f"{namespace.name}.example.com", free_port()
    for collection in (VALIDATING, MUTATING):
        stack.callback(lambda path=f"{collection}/{name}": cluster.get(path) and cluster.delete(path))
    service = stack.enter_context(Service(namespace))
    service.add(port)
    options = f'settle="300ms", addr="127.0.0.1", port={port}, service_port={service.server_address[1]}'
    changes = {
        "policy.example.com": name,
        "webhook-cert-reloader/example": namespace.name,
        'service="policy"': f"{address}, {options}",
        "# Without `persistent`": f"LABELS = {{'{namespace.name}': 'true'}}\n{HANDLERS}\n#",
    }
    write_example(tmp_path, "kopf_operator.py", changes | KOPF_LOGIN)
    kubeconfig = namespace.kubeconfig(*documented_rbac("kopf_rbac.yaml", name))
    program = "-m", "kopf", "run", "--standalone", f"--namespace={namespace.name}", "kopf_operator.py"
    operator = stack.enter_context(python(tmp_path, *program, KUBECONFIG=kubeconfig))
    operator.until(lambda: serves(port), "it listened", timeout=90)
    item = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"someKey": "a"}}
    item["metadata"] = {"name": "trial", "labels": {namespace.name: "true", "owner": "test"}}
    (tmp_path / "item.json").write_text(json.dumps(item))
    create = "create", "-n", namespace.name, "--dry-run=server", "-f", tmp_path / "item.json"

    def warnings():
        said = cluster.kubectl(*create, check=False).stderr
        return {line.removeprefix("Warning: ") for line in said.splitlines()}

    expected = {"m", *(f"v{number}" for number in range(5 + len(IDS)))}
    operator.until(lambda: warnings() == expected, "every handler answered")

    called = [each["clientConfig"] for each in cluster.get(f"{VALIDATING}/{name}")["webhooks"]]
    paths = [each.get("url") or each["service"]["path"] for each in called]
    assert len(set(paths)) == len(paths), "two handlers on one path would each be called twice"
    assert all(any(path.endswith(working) for path in paths) for working in (kept, "/owned"))
