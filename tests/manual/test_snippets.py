"""What a reader copies from the manual works."""

import re
import shlex
import subprocess
import sys

import click
import pytest
import yaml

from reloader.cli import COMMANDS, reloader
from tests.embedded.rig import Service, documented_rbac, python, serves
from tests.harness.cluster import ROOT
from tests.harness.gated import may_read
from tests.harness.helm import containers, restrict, variables
from tests.harness.manual import PAGES, README, snippets
from tests.harness.waiting import free_port, until
from tests.harness.webhook import Registration, Webhook

PYTHON = ROOT / "docs/python.md"
APP = """
from aiohttp import web

async def validate(request):
    response = {"uid": (await request.json())["request"]["uid"], "allowed": False}
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    return web.json_response(review)

app = web.Application()
app.router.add_post("/validate", validate)
"""


def command(name):
    return reloader.get_command(click.Context(reloader), name)


def command_lines():
    for page in PAGES:
        for script in snippets(page, "sh", "console"):
            lines = re.findall(r"(?:^|\s)reloader ([a-z][^#>|\n]*)", script.replace("\\\n", " "))
            yield from map(str.strip, lines)


@pytest.mark.parametrize("line", sorted(set(command_lines())))
def test_each_command_has_the_flags_that_it_is_shown_with(line):
    name, *arguments = shlex.split(line)

    _, left_over, _ = command(name).make_parser(click.Context(command(name))).parse_args(arguments)

    assert left_over == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_variables_exist_and_are_spelled_in_full(page):
    known = {each.envvar for name in COMMANDS for each in command(name).params if each.envvar}
    text = " ".join(page.read_text().split())
    # A notification's command gets a CERT_DIR of its own.
    short = {f"RELOADER_{word}" for word in re.findall(r"(?<!`CERT_NAME`, )`([A-Z_]+)[`=]", text)}

    assert set(re.findall(r"\bRELOADER_[A-Z_]+", text)) <= known
    assert short & known == set()


def test_the_readmes_pod_is_valid_with_two_containers_as_for_an_old_cluster(namespace):
    (snippet,) = snippets(README, "yaml")
    spec = yaml.safe_load(snippet)
    (ours,) = spec["initContainers"]
    del ours["restartPolicy"]
    without_probes = {field: value for field, value in ours.items() if not field.endswith(("Probe", "ports"))}
    spec["initContainers"] = [without_probes | {"name": "first-pair", "args": ["run", "--once"]}]
    spec["containers"].append(ours)
    namespace.cluster.post(f"{namespace.path}/serviceaccounts", {"metadata": {"name": "webhook"}})
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "webhook"}, "spec": spec}
    restrict(namespace)

    said = namespace.cluster.kubectl("apply", "-n", namespace.name, "-f", "-", input=yaml.safe_dump(pod))

    assert (said.stdout, said.stderr) == ("pod/webhook created\n", "")


@pytest.mark.kubernetes_from("1.29")
def test_the_readmes_pod_is_valid_and_serves(namespace, sidecar, stack, ca):
    (snippet,) = snippets(README, "yaml")
    spec = yaml.safe_load(snippet)
    namespace.cluster.post(f"{namespace.path}/serviceaccounts", {"metadata": {"name": "webhook"}})
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "webhook"}, "spec": spec}

    namespace.cluster.kubectl("apply", "-n", namespace.name, "-f", "-", input=yaml.safe_dump(pod))

    ours, theirs = containers(spec).values()
    assert ours["volumeMounts"][0]["mountPath"] == theirs["volumeMounts"][0]["mountPath"]
    registration = Registration(namespace, port := free_port(), ca_bundle=ca.pem)
    settings = {
        name: value.replace("/policy", f"/{namespace.name}") for name, value in variables(ours).items()
    }
    namespace.put_secret(settings["RELOADER_SECRET"], ca.issue().files)
    running = sidecar(
        secret=settings.pop("RELOADER_SECRET"), KUBECONFIG=may_read(namespace, registration.path), **settings
    )
    for probe in ("startupProbe", "readinessProbe"):
        running.answers(ours[probe]["httpGet"]["path"], 200)
    stack.enter_context(Webhook(running.directory, port))
    assert registration.wait_in_force().admit() is None


def test_the_first_python_snippet_serves_admissions_from_nothing(namespace, stack, tmp_path):
    snippet, *_ = snippets(PYTHON, "python")
    service, port = stack.enter_context(Service(namespace)), free_port()
    ours = {
        'service="policy"': 'service="webhook"',
        "/policy": f"/{namespace.name}",
        "port=9443": f"host='127.0.0.1', port={port}",
    }
    for theirs, own in ours.items():
        snippet = snippet.replace(theirs, own)
    kubeconfig = namespace.kubeconfig(*documented_rbac("webhook.yaml", namespace.name))

    server = stack.enter_context(python(tmp_path, "-c", APP + snippet, KUBECONFIG=kubeconfig))

    server.until(lambda: serves(port), "it listened")
    service.add(port)
    until(lambda: "denied the request" in (service.admit() or ""), service.admit)


def test_the_testing_snippet_passes_with_no_cluster(tmp_path):
    (snippet,) = snippets(PYTHON, "python", under="Testing")

    subprocess.run([sys.executable, "-c", snippet], env={"HOME": tmp_path}, check=True)
