"""We leave kubernetes-asyncio's generated code unloaded, and a host program still gets the whole package."""

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.command import clean_environment

pytestmark = pytest.mark.slow

OURS = """
import asyncio, sys
import reloader.embedded, reloader.sidecar.main
from reloader.kube.client import connect
from reloader.kube.resources import NAMESPACES

async def through_our_client():
    async with connect() as ours:
        assert (await ours.get(NAMESPACES, "default"))["kind"] == "Namespace"

asyncio.run(through_our_client())
"""
HOSTS = """
import asyncio
from kubernetes_asyncio import client, config, watch
from reloader.enroll import RotatingClient

async def through_the_generated_code():
    async with await config.new_client_from_config() as api:
        assert type(await client.CoreV1Api(api).read_namespace("default")) is client.V1Namespace
        try:
            await client.CoreV1Api(api).read_namespace("absent")
        except client.ApiException as error:
            assert error.status == 404

asyncio.run(through_the_generated_code())
assert client.Configuration(username="a", password="b").get_basic_auth_token() == "Basic YTpi"
assert "CoreV1Api" in dir(client) and watch.Watch
"""
IMPORTS = [
    "import kubernetes_asyncio; kubernetes_asyncio.client.V1Pod, kubernetes_asyncio.watch.Watch",
    "import kubernetes_asyncio.client.models as models; models.V1Pod",
    "from kubernetes_asyncio import *; client.CoreV1Api, config.load_config",
    "from kubernetes_asyncio.client import *; V1Pod, ApiClient",
    "from kubernetes_asyncio.client import CoreV1Api, rest",
    "from kubernetes_asyncio.client.models.v1_pod import V1Pod",
    "from kubernetes_asyncio.client.rest import ApiException",
    "from kubernetes_asyncio.config.incluster_config import load_incluster_config",
    "import importlib; importlib.import_module('kubernetes_asyncio.client.api').CoreV1Api",
]


def python(script, **variables):
    environment = clean_environment() | {name: str(value) for name, value in variables.items()}
    return subprocess.check_output([sys.executable, "-c", script], text=True, env=environment).split()


@pytest.fixture
def kubeconfig(namespace):
    return namespace.kubeconfig(
        cluster_rules=[{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get"]}]
    )


def test_our_requests_leave_no_trace_of_the_package(kubeconfig):
    script = f"""
import logging
logging.getLogger("urllib3").setLevel("DEBUG")
{OURS}
print(logging.getLogger("urllib3").level)
print(*(name for name in sys.modules if name.startswith(("kubernetes_asyncio", "urllib3"))))
"""
    assert python(script, KUBECONFIG=kubeconfig) == ["10"]


@pytest.mark.parametrize("script", [HOSTS + OURS + HOSTS, OURS + HOSTS + OURS], ids=["before us", "after us"])
def test_a_host_uses_the_generated_code(script, kubeconfig):
    assert python(f"{script}\nprint('done')", KUBECONFIG=kubeconfig) == ["done"]


def test_each_form_of_import_works_as_the_first_after_ours():
    script = f"""
import os, reloader.kube.client
for statement in {IMPORTS}:
    if os.fork() == 0:
        exec(statement, {{}})
        os._exit(0)
    print(os.wait()[1])
"""
    assert python(script) == ["0"] * len(IMPORTS)


@pytest.mark.parametrize("first", ["import reloader.kube.client", ""], ids=["after us", "beside us"])
def test_many_threads_import_it_at_once(first):
    """Each starts at the top of the package. Python can deadlock threads that start at different depths."""
    hosts = "from kubernetes_asyncio import client; client.ApiClient, client.models.V1Pod, client.CoreV1Api"
    statements = [hosts] * 8 + ["import reloader.kube.upstream"] * 2
    script = f"""
import aiohttp, threading
from concurrent.futures import ThreadPoolExecutor
{first}
together = threading.Barrier({len(statements)})
def run(statement):
    together.wait()
    exec(statement, {{}})
    return "done"
print(*ThreadPoolExecutor({len(statements)}).map(run, {statements}))
"""
    assert python(script) == ["done"] * len(statements)


def test_a_release_with_another_layout_is_imported_whole(tmp_path, kubeconfig):
    installed = Path(importlib.util.find_spec("kubernetes_asyncio").origin).parent
    changed = shutil.copytree(installed, tmp_path / "site" / installed.name)
    with (changed / "config/incluster_config.py").open("a") as file:
        file.write("\nfrom kubernetes_asyncio.client import V1Pod\n")

    script = f"{OURS}\nprint('kubernetes_asyncio' in sys.modules)"

    assert python(script, KUBECONFIG=kubeconfig, PYTHONPATH=changed.parent) == ["True"]
