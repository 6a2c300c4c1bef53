"""Run a kubeconfig's credential plugin.

kubernetes-asyncio's runner has no timeout, leaves the process behind when it is cancelled, and writes
a plugin's key to a temporary file.
"""

import asyncio
import base64
import json
import os
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

from reloader import progress
from reloader.errors import CertificateError, ConfigError, Reason
from reloader.kube.credentials import Credentials
from reloader.kube.failures import ApiError
from reloader.pki.pair import PartNames, read_pair
from reloader.programs import output_of, run_program, start_program

TIMEOUT_SECONDS = 20.0
#: A cluster's extension of this name is given to the plugin as `config`.
EXTENSION = "client.authentication.k8s.io/exec"
INTERACTIVE_MODES = ("Never", "IfAvailable", "Always")


@dataclass(frozen=True)
class Plugin:
    api_version: str
    arguments: list[str] = field(repr=False)
    environment: dict[str, str] = field(repr=False)
    interactive_mode: str
    install_hint: str
    #: `spec.cluster` of the ExecCredential, if the plugin asks for it.
    cluster: dict[str, object] | None = field(repr=False)


def parse(entry: dict[str, Any], folder: Path, cluster: dict[str, Any], ca: bytes | None) -> Plugin:
    """Read a user's `exec` entry. `cluster` has the fields of the context's cluster."""
    command, mode = entry["command"], entry.get("interactiveMode") or "IfAvailable"
    if mode not in INTERACTIVE_MODES:
        raise ConfigError(
            f"interactiveMode {mode!r} is unknown", f"use one of {', '.join(INTERACTIVE_MODES)}"
        )
    return Plugin(
        api_version=entry["apiVersion"],
        arguments=[
            str(folder / command) if os.sep in command else command,
            *map(str, entry.get("args") or []),
        ],
        environment={item["name"]: str(item.get("value", "")) for item in entry.get("env") or []},
        interactive_mode=mode,
        install_hint=" ".join((entry.get("installHint") or "").split()),
        cluster=_cluster_info(cluster, ca) if entry.get("provideClusterInfo") else None,
    )


def _cluster_info(cluster: dict[str, Any], ca: bytes | None) -> dict[str, object]:
    """Build what client-go's ConfigToExecCluster does. Go leaves out empty fields, except for `config`."""
    names = ("server", "tls-server-name", "proxy-url", "disable-compression")
    info = {name: cluster[name] for name in names if cluster.get(name)}
    if ca:
        info["certificate-authority-data"] = base64.b64encode(ca).decode()
    extensions = {each["name"]: each.get("extension") for each in cluster.get("extensions") or []}
    return info | {"config": extensions.get(EXTENSION)}


async def run(plugin: Plugin, credentials: Credentials) -> Credentials:
    at_terminal = os.isatty(0)
    if plugin.interactive_mode == "Always" and not at_terminal:
        raise ApiError(
            Reason.UNAUTHORIZED,
            f"the credential plugin {plugin.arguments[0]} has interactiveMode Always, and standard input is "
            "not a terminal",
            "run this from a terminal, or use credentials that need no prompt",
        )
    interactive = at_terminal and plugin.interactive_mode != "Never"
    spec = {"interactive": interactive} | ({"cluster": plugin.cluster} if plugin.cluster else {})
    remedy = "run it by hand"
    try:
        request = json.dumps({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
        environment = plugin.environment | {"KUBERNETES_EXEC_INFO": request}
        if at_terminal:
            with progress.hidden():
                output = await _run_at_terminal(plugin.arguments, environment, interactive)
        else:
            output = await run_program(plugin.arguments, environment, TIMEOUT_SECONDS)
        return _complete(credentials, json.loads(output)["status"])
    except (ChildProcessError, CertificateError) as error:
        cause = str(error)
        if isinstance(error.__cause__, FileNotFoundError):
            remedy = plugin.install_hint or "install it, or put it on the PATH"
    except (AttributeError, KeyError, TypeError, ValueError):
        cause = "it printed no ExecCredential with a token or a client certificate"
    raise ApiError(
        Reason.UNAUTHORIZED, f"the credential plugin {plugin.arguments[0]} failed: {cause}", remedy
    )


async def _run_at_terminal(arguments: list[str], environment: dict[str, str], interactive: bool) -> bytes:
    """Run the plugin with no time limit and with our stderr, since a person may be logging in.

    Unlike `run_program`, this keeps it in our process group, where it can open /dev/tty and gets Ctrl-C.
    """
    child = start_program(arguments, environment, stdin=None if interactive else DEVNULL)
    try:
        return await output_of(child)
    except asyncio.CancelledError:
        child.terminate()  # Not a kill: it may have the terminal's echo to turn back on.
        raise


def _complete(credentials: Credentials, status: dict[str, str]) -> Credentials:
    cert, key = "clientCertificateData", "clientKeyData"
    values = {name: status[name].encode() for name in (cert, key) if status.get(name)}
    token, expiry = (status.get("token") or "").strip(), status.get("expirationTimestamp")
    if not (token or values) or not token.isprintable():
        raise ValueError("no usable credential")
    return replace(
        credentials,
        plugin=None,
        authorization=f"Bearer {token}" if token else None,
        pair=read_pair(values, PartNames(cert, key, None)) if values else None,
        expires=datetime.fromisoformat(expiry).astimezone(UTC) if expiry else None,
    )
