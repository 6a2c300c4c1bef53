"""Turn the watchers' keywords into settings. A bad keyword is a ValueError that names it."""

import os
from datetime import timedelta
from pathlib import Path

from reloader.errors import InvalidValue
from reloader.kube.credentials import Loader
from reloader.kube.kubeconfig import default_loader
from reloader.kube.resources import is_label_value, is_namespace, is_object_name
from reloader.sidecar import settings as sidecar
from reloader.tls import keywords

#: This is shorter than the issuer's, since no kubelet stands between the Secret and this process.
SETTLE = timedelta(seconds=30)
# These are the commands' defaults, so that `reloader issue` takes over with nothing to change.
SYNC_PERIOD = timedelta(minutes=5)
IDENTITY = "reloader"

#: What messages call the sidecar's settings.
KEYWORDS = {
    "trust": "`trust`",
    "label_selector": "`label_selector`",
    "secret_keys": "`cert_name` and `key_name`",
}

_SECRET = is_object_name, "a Secret's name; give its namespace as namespace="
_LABEL_VALUE = is_label_value, "a label value; use up to 63 letters, digits, '-', '_' and '.'"
_NAMESPACE = is_namespace, "a namespace; use lower-case letters, digits and '-'"
_NAMES = {
    "secret": _SECRET,
    "ca_secret": _SECRET,
    "name": _LABEL_VALUE,
    "identity": _LABEL_VALUE,
    "namespace": _NAMESPACE,
}


def check_names(**given: str | None) -> None:
    for keyword, value in given.items():
        is_valid, kind = _NAMES[keyword]
        if value is not None and not (keywords.text(keyword, value, str) and is_valid(value)):
            raise ValueError(f"{keyword}: {value!r} is not {kind}")


def trust(given: keywords.Names) -> sidecar.Trust:
    try:
        return sidecar.Trust.parse(keywords.each_of("trust", given, str))
    except InvalidValue as error:
        raise ValueError(f"trust: {error}") from None


def credentials(kubeconfig: str | os.PathLike[str] | None, kube_context: str | None) -> Loader:
    """Choose the cluster. An empty value is refused, since the default may be quite another cluster."""
    path = os.fspath(kubeconfig) if isinstance(kubeconfig, os.PathLike) else kubeconfig
    for keyword, value in (("kubeconfig", path), ("kube_context", kube_context)):
        if value is not None and not keywords.text(keyword, value, str):
            raise ValueError(f"{keyword}: it is empty; give a value, or None for the default")
    absolute = path and str(Path(path).expanduser().absolute())
    return default_loader(absolute, kube_context, called=("kubeconfig", "kube_context"))
