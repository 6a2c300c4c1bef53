"""Run a kubeconfig's credential plugin.

kubernetes-asyncio's runner has no timeout, leaves the process behind when it is cancelled, and writes
a plugin's key to a temporary file.
"""

import base64
import json
import os
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from reloader.errors import CertificateError, Reason
from reloader.kube.credentials import Credentials
from reloader.kube.failures import ApiError
from reloader.pki.pair import read_pair
from reloader.pki.pem import write_certificates
from reloader.tasks import run_program

TIMEOUT_SECONDS = 20.0


@dataclass(frozen=True)
class Plugin:
    api_version: str
    arguments: list[str] = field(repr=False)
    environment: dict[str, str] = field(repr=False)
    wants_cluster: bool


def parse(entry: dict[str, Any], folder: Path) -> Plugin:
    command = entry["command"]
    return Plugin(
        api_version=entry["apiVersion"],
        arguments=[
            str(folder / command) if os.sep in command else command,
            *map(str, entry.get("args") or []),
        ],
        environment={item["name"]: str(item["value"]) for item in entry.get("env") or []},
        wants_cluster=bool(entry.get("provideClusterInfo")),
    )


async def run(plugin: Plugin, credentials: Credentials) -> Credentials:
    spec: dict[str, object] = {"interactive": False}
    if plugin.wants_cluster:
        ca = base64.b64encode(write_certificates(credentials.ca)).decode()
        spec["cluster"] = {"server": credentials.server, "certificate-authority-data": ca}
    request = json.dumps({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
    environment = plugin.environment | {"KUBERNETES_EXEC_INFO": request}
    try:
        output = await run_program(plugin.arguments, environment, TIMEOUT_SECONDS)
        return _complete(credentials, json.loads(output)["status"])
    except (ChildProcessError, CertificateError) as error:
        fault = str(error)
    except (AttributeError, KeyError, TypeError, ValueError):
        fault = "it printed no ExecCredential with a token or a client certificate"
    raise ApiError(
        Reason.UNAUTHORIZED, f"the credential plugin {plugin.arguments[0]} failed: {fault}", "run it by hand"
    )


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
        pair=read_pair(values, cert=cert, key=key) if values else None,
        expires=datetime.fromisoformat(expiry).astimezone(UTC) if expiry else None,
    )
