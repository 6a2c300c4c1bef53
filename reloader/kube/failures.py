"""Turn a refusal by the API server, or a network failure, into an error that says what to do."""

import json
import ssl
from dataclasses import dataclass

import aiohttp

from reloader.errors import Reason, ReloaderError
from reloader.kube.resources import SECRETS, Resource

#: A request, or the read of its reply, raises one of these when the network fails or times out.
WIRE_ERRORS = (aiohttp.ClientError, OSError)

_REASONS = {
    401: Reason.UNAUTHORIZED,
    403: Reason.FORBIDDEN,
    404: Reason.NOT_FOUND,
    409: Reason.CONFLICT,
    410: Reason.GONE,
    429: Reason.THROTTLED,
}
_LONGEST_MESSAGE = 600


class ApiError(ReloaderError):
    def __init__(
        self,
        reason: Reason,
        message: str,
        remedy: str = "",
        *,
        status: int = 0,
        retry_after: float = 0,
        is_outage: bool = False,
    ) -> None:
        super().__init__(reason, message, remedy)
        #: The HTTP status, or 0 if there was no answer.
        self.status = status
        self.retry_after, self.is_outage = retry_after, is_outage


@dataclass(frozen=True)
class Action:
    """A request, described in RBAC's terms."""

    verb: str
    resource: Resource
    namespace: str | None = None
    name: str | None = None
    subresource: str | None = None
    #: The one name that a list or a watch selects.
    selected: str | None = None

    def __str__(self) -> str:
        what = f"{self.resource}/{self.subresource}" if self.subresource else self.resource
        named = f" {self.name}" if self.name else ""
        return f"{self.verb} {what}{named}" + (f" in namespace {self.namespace}" if self.namespace else "")

    @property
    def path(self) -> str:
        return self.resource.path(self.namespace, self.name, self.subresource)

    @property
    def grant(self) -> str:
        what = "/".join(filter(None, (self.resource.plural, self.subresource)))
        where = f"a Role in namespace {self.namespace}" if self.namespace else "a ClusterRole"
        grant, group = f'grant the verb "{self.verb}" on "{what}"', f'"{self.resource.group}"'
        # Advice must never open every Secret to an account that needs one.
        name = self.selected or (self.name if self.resource == SECRETS else None)
        if not name:
            return f"{grant} (API group {group}) with {where}"
        verbs = "list, watch" if self.selected else self.verb
        named = f"apiGroups: [{group}], resources: [{what}], resourceNames: [{json.dumps(name)}]"
        return f"{grant} by name, with {where}: {{{named}, verbs: [{verbs}]}}"


@dataclass(frozen=True)
class PathAction:
    """A GET of a path that names no resource."""

    path: str
    verb = "get"

    def __str__(self) -> str:
        return f"get {self.path}"

    @property
    def grant(self) -> str:
        return f'grant the verb "get" on the nonResourceURL "{self.path}" with a ClusterRole'


def refusal(action: Action | PathAction, code: int, status: object, retry_after: str = "") -> ApiError:
    """Return the error for an HTTP status. Only a Kubernetes Status is quoted, since others may be secret."""
    fields = status if isinstance(status, dict) and status.get("kind") == "Status" else {}
    said = str(fields.get("message", ""))[:_LONGEST_MESSAGE]
    message = f"cannot {action}: the API server answered {code}" + (f" ({said})" if said else "")
    remedy = ""
    if code == 401:
        remedy = "it does not accept these credentials, so renew the token or client certificate"
    elif code == 403 and (not said or "cannot " + action.verb in said):  # Admission also says 403.
        remedy = action.grant
    wait = retry_after or str((fields.get("details") or {}).get("retryAfterSeconds", ""))
    return ApiError(
        _REASONS.get(code, Reason.API_ERROR),
        message,
        remedy,
        status=code,
        retry_after=float(wait) if wait.isdecimal() else 0,
        # A write also gets a 500 from a webhook that is down.
        is_outage=code > 500 or (code == 500 and action.verb in ("get", "list", "watch")),
    )


def unreachable(action: Action | PathAction | str, server: str, error: BaseException) -> ApiError:
    remedy = "check the address, network policies and proxy settings"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        failure = error.certificate_error
        why = failure.verify_message if isinstance(failure, ssl.SSLCertVerificationError) else "invalid"
        cause, remedy = f"its certificate does not verify ({why})", "check the cluster's CA and server name"
    elif isinstance(error, aiohttp.ClientHttpProxyError):
        cause = f"the proxy answered {error.status}"  # Its text holds the proxy's URL, password and all.
    elif isinstance(error, TimeoutError):
        cause = "no answer in time"
    elif isinstance(error, OSError):
        error = error.os_error if isinstance(error, aiohttp.ClientConnectorError) else error
        cause = error.strerror or str(error) or type(error).__name__
    else:
        cause = f"the connection broke ({type(error).__name__})"
    return ApiError(Reason.UNREACHABLE, f"cannot {action} at {server}: {cause}", remedy, is_outage=True)
