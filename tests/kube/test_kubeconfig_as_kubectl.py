"""The real kubectl is the judge of which kubeconfigs are read, and of what a plugin is told."""

import json
import os
import pty
import subprocess
import sys

import pytest
import yaml

from reloader.kube.client import connect
from reloader.kube.failures import ApiError
from reloader.kube.kubeconfig import kubeconfig_loader
from reloader.kube.resources import SECRETS, Query
from tests.harness.command import clean_environment
from tests.harness.tools import tool
from tests.harness.waiting import PATIENCE

FORMS = {
    "JSON with tabs": lambda text: json.dumps(yaml.safe_load(text), indent="\t", separators=(",", ":\t")),
    "a tab at each line's end": lambda text: text.replace("\n", "\t\n"),
    "a tab after each colon": lambda text: text.replace(": ", ":\t"),
    "a tab before a comment": lambda text: text.replace("\n", "\t# note\r\n"),
    "a key twice": lambda text: "current-context: other\n" + text,
    "a broken second document": lambda text: text + "---\n[}",
    "an impossible date": lambda text: text + "extensions: [{name: a, extension: {at: 2024-13-45, op: =}}]",
}

# It notes what it is told, and prompts as a login does: on stderr, or through /dev/tty.
PLUGIN = """
import json, os, sys
info = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
print("Logging in", file=sys.stderr)
typed = [input(), open("/dev/tty").readline()] if info["spec"]["interactive"] else sys.stdin.read()
json.dump(info | {"typed": typed}, open(sys.argv[1], "w"))
print(json.dumps(info | {"status": {"token": sys.argv[2]}}))
"""
# As a shell starts a command: the terminal on its standard input is also its controlling terminal.
IN_TERMINAL = "import os, sys; os.login_tty(os.dup(0)); os.execv(sys.argv[1], sys.argv[1:])"


async def read_secrets(kubeconfig):
    async with connect(kubeconfig_loader(str(kubeconfig), "KUBECONFIG")) as client:
        return (await client.list(Query(SECRETS, client.namespace))).items


async def both_read(namespace, kubeconfig):
    namespace.put_secret("found", {})
    assert "found" in namespace.cluster.kubectl("get", "secrets", kubeconfig=kubeconfig).stdout
    assert [each["metadata"]["name"] for each in await read_secrets(kubeconfig)] == ["found"]


@pytest.mark.parametrize("form", FORMS)
async def test_a_kubeconfig_as_people_type_it(namespace, cluster, form):
    path = namespace.kubeconfig(user={"token": cluster.token})
    path.write_text(FORMS[form](path.read_text()))

    await both_read(namespace, path)


@pytest.mark.parametrize("file", ["absent", "blank", "folder", "good"])
async def test_a_token_beside_a_token_file(namespace, cluster, tmp_path, file):
    (tmp_path / "blank").write_text("\n")
    (tmp_path / "folder").mkdir()
    (tmp_path / "good").write_text(cluster.token)
    user = {"token": "revoked" if file == "good" else cluster.token, "tokenFile": file}

    await both_read(namespace, namespace.kubeconfig(user=user))


def plugin(cluster, note, **fields):
    arguments = ["-c", PLUGIN, str(note), cluster.token]
    version = "client.authentication.k8s.io/v1beta1"
    return {"exec": {"apiVersion": version, "command": sys.executable, "args": arguments} | fields}


def observe(command, kubeconfig, note, *, terminal=False):
    """What the plugin noted, or None if it did not run; and what the command showed."""
    note.unlink(missing_ok=True)
    command = [*command, f"--kubeconfig={kubeconfig}"]
    options = {"env": clean_environment() | {"HOME": str(note.parent)}, "timeout": 2 * PATIENCE}
    if terminal:
        ours, theirs = pty.openpty()
        with os.fdopen(ours, "r+b", 0) as screen, os.fdopen(theirs, "rb"):
            screen.write(b"alice\nsecret\n")
            subprocess.run([sys.executable, "-c", IN_TERMINAL, *command], stdin=theirs, **options)
            shown = os.read(ours, 65536)
    else:
        shown = subprocess.run(command, input=b"piped", capture_output=True, **options).stderr
    return json.loads(note.read_text()) if note.exists() else None, shown.decode()


def kubectl():
    return tool("kubectl"), "get", "--raw=/version"


RELOADER = (sys.executable, "-m", "reloader", "rotate", "absent")


@pytest.mark.parametrize("everything", [False, True])
def test_a_plugin_is_told_of_the_cluster_what_kubectl_tells_it(namespace, cluster, tmp_path, everything):
    note, fields = tmp_path / "note", {}
    if everything:
        (tmp_path / "ca.crt").write_bytes(b"# The cluster's CA\n" + cluster.ca.pem)
        fields = {
            "certificate_authority_data": None,
            "certificate_authority": "ca.crt",
            "tls_server_name": "localhost",
            "disable_compression": True,
            "proxy_url": cluster.url,  # It is no proxy, but the plugin has run by then.
            "extensions": [
                {"name": "other", "extension": {"for": "another program"}},
                {"name": "client.authentication.k8s.io/exec", "extension": "CONFIG"},
            ],
        }
    path = namespace.kubeconfig(user=plugin(cluster, note, provideClusterInfo=True), **fields)
    config = "{shootRef: {name: shoot}, since: 2024-01-31, at: 12:30, port: 443, tls: yes}"
    path.write_text(path.read_text().replace("extension: CONFIG", f"extension: {config}"))

    expected, _ = observe(kubectl(), path, note)

    assert bool(expected["spec"]["cluster"]["config"]) == everything
    assert observe(RELOADER, path, note)[0] == expected


@pytest.mark.parametrize(
    ("mode", "terminal", "typed"),
    [
        (None, True, ["alice", "secret\n"]),
        ("Always", True, ["alice", "secret\n"]),
        ("Never", True, ""),
        ("IfAvailable", False, ""),
    ],
)
def test_a_plugin_prompts_where_kubectl_lets_it(namespace, cluster, tmp_path, mode, terminal, typed):
    note = tmp_path / "note"
    path = namespace.kubeconfig(user=plugin(cluster, note, interactiveMode=mode))
    expected, _ = observe(kubectl(), path, note, terminal=terminal)

    told, shown = observe(RELOADER, path, note, terminal=terminal)

    assert told == expected
    assert told["typed"] == typed
    assert ("Logging in" in shown) == terminal
    assert f"{namespace.name}/absent" in shown  # The API server took the plugin's token.


def test_a_plugin_that_must_prompt_is_not_run_without_a_terminal(namespace, cluster, tmp_path):
    note = tmp_path / "note"
    path = namespace.kubeconfig(user=plugin(cluster, note, interactiveMode="Always"))

    for command in (kubectl(), RELOADER):
        told, shown = observe(command, path, note)
        assert told is None
        assert "standard input is not a terminal" in shown


async def test_a_missing_plugin_is_explained_by_its_install_hint(namespace, cluster, tmp_path):
    user = plugin(cluster, tmp_path / "note", command="./absent", installHint="Install it\n  with brew")

    with pytest.raises(ApiError, match=r"cannot be started.*; Install it with brew$"):
        await read_secrets(namespace.kubeconfig(user=user))
