"""Identify the pod that we run in."""

import base64
import json

from reloader.kube.credentials import Credentials
from reloader.kube.resources import Object


def own_pod(credentials: Credentials) -> Object | None:
    """Return the pod's metadata from the token that the kubelet mounts, or None under other credentials.

    The token names the pod's uid too, without which `kubectl describe` would not show an Event.
    """
    try:
        _, payload, _ = (credentials.authorization or "").split(".")
        claims = json.loads(base64.urlsafe_b64decode(payload + "=="))["kubernetes.io"]
        pod = claims["pod"]
        return {"metadata": {"namespace": claims["namespace"], "name": pod["name"], "uid": pod["uid"]}}
    except (ValueError, KeyError, TypeError):
        return None
