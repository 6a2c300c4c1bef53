"""Why the proxy answers a request itself, and that answer: a Kubernetes Status."""

from enum import StrEnum, auto

from aiohttp import web

SERVER = "reloader-proxy"


class RefusalReason(StrEnum):
    NO_CREDENTIAL = auto()
    BAD_TOKEN = auto()
    BAD_CERTIFICATE = auto()
    BAD_IDENTITY = auto()
    IMPERSONATION = auto()
    MALFORMED = auto()
    BAD_METHOD = auto()
    THROTTLED = auto()
    REVIEW_FAILED = auto()
    UPSTREAM_FAILED = auto()
    INTERNAL_ERROR = auto()


_STATUSES = {
    RefusalReason.NO_CREDENTIAL: (401, "Unauthorized"),
    RefusalReason.BAD_TOKEN: (401, "Unauthorized"),
    RefusalReason.BAD_CERTIFICATE: (401, "Unauthorized"),
    RefusalReason.BAD_IDENTITY: (401, "Unauthorized"),
    RefusalReason.IMPERSONATION: (403, "Forbidden"),
    RefusalReason.MALFORMED: (400, "BadRequest"),
    RefusalReason.BAD_METHOD: (405, "MethodNotAllowed"),
    RefusalReason.THROTTLED: (429, "TooManyRequests"),
    RefusalReason.REVIEW_FAILED: (503, "ServiceUnavailable"),
    RefusalReason.UPSTREAM_FAILED: (502, "InternalError"),
    RefusalReason.INTERNAL_ERROR: (500, "InternalError"),
}


class Refusal(Exception):
    """The proxy refuses a request. The message goes to the client and the log, so it never quotes that."""

    def __init__(self, reason: RefusalReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.code, self._status_reason = _STATUSES[reason]

    def response(self) -> web.Response:
        status = {
            "kind": "Status",
            "apiVersion": "v1",
            "metadata": {},
            "status": "Failure",
            "message": str(self),
            "reason": self._status_reason,
            "code": self.code,
        }
        response = web.json_response(status, status=self.code, headers={"Server": SERVER})
        if self.reason is RefusalReason.THROTTLED:
            response.headers["Retry-After"] = "1"  # With this, client-go tries again by itself.
        # What follows a refused request is not trusted, and a renewed certificate needs a new handshake.
        response.force_close()
        return response
