"""The proxy's pods are replaced under load, and no request fails."""

import base64
import http.client
import random
import socket
import ssl
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.pods import address, names
from tests.harness.waiting import PATIENCE
from tests.proxy.rig import WHOAMI

pytestmark = pytest.mark.timeout(600)

LAG_SECONDS = 2


class Service:
    """The node has no kube-proxy, so this does its job: it follows the ready endpoints, a little late."""

    def __init__(self, namespace, name):
        self._cluster = namespace.cluster
        self._path = (
            f"/apis/discovery.k8s.io/v1/namespaces/{namespace.name}/endpointslices"
            f"?labelSelector=kubernetes.io/service-name={name}"
        )
        self.addresses = []

    def ready(self):
        slices = self._cluster.get(self._path)["items"]
        endpoints = (each for item in slices for each in item["endpoints"] or [])
        return [each["addresses"][0] for each in endpoints if each["conditions"]["ready"]]

    def follow(self, done):
        while not done.is_set():
            ready = self.ready()
            done.wait(LAG_SECONDS)
            self.addresses = ready


class Client(http.client.HTTPConnection):
    """Keeps its connection until it is told to close it, and never repeats a request."""

    def __init__(self, service, context):
        super().__init__("impersonation-proxy")
        self._service, self._tls, self.reached = service, context, set()

    def connect(self):
        pod = random.choice(self._service.addresses)
        raw = socket.create_connection((pod, 8444), PATIENCE)
        self.sock = self._tls.wrap_socket(raw, server_hostname=self.host)
        self.reached.add(pod)

    def outcome(self, token, method, path, body=None):
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        try:
            self.request(method, path, body, headers)
            reply = self.getresponse()
            reply.read()
        except (OSError, http.client.HTTPException) as error:
            self.close()
            return type(error).__name__
        return reply.status


def test_a_rollout_under_load_fails_no_request(release, pods):
    namespace, cluster = pods.namespace, pods.cluster
    name = release({"proxy": {"enabled": True, "mode": "enabled"}}).upgrade().named("proxy")
    old = pods.rolled_out(name)
    ca = cluster.get(f"{namespace.path}/secrets/{name}-ca")["data"]["ca.crt"]
    context = ssl.create_default_context(cadata=base64.b64decode(ca).decode())
    service, done = Service(namespace, name), threading.Event()
    service.addresses = pods.until(service.ready, "the Service to have endpoints")

    def load(request, keeps_connection):
        client, outcomes, deadline = Client(service, context), Counter(), time.monotonic() + 300
        while not done.wait(0.02) and time.monotonic() < deadline:
            outcomes[client.outcome(cluster.token, *request)] += 1
            if not keeps_connection:
                client.close()
        client.close()
        return outcomes, client.reached

    write = "POST", WHOAMI, b"{}"
    slow = "GET", f"{namespace.path}/configmaps?watch=1&timeoutSeconds=8"
    with ThreadPoolExecutor(13) as threads:
        following = threads.submit(service.follow, done)
        loads = [threads.submit(load, *each) for each in [(write, True), (write, False), (slow, True)] * 4]
        try:
            pods.kubectl("rollout", "restart", f"deployment/{name}")
            pods.until(lambda: not names(old) & names(pods.all()), "the old pods to end")
            new = pods.rolled_out(name)
        finally:
            done.set()
    following.result()

    outcomes = sum((each.result()[0] for each in loads), Counter())
    print(dict(outcomes))
    assert set(outcomes) == {200, 201}, outcomes
    assert set().union(*(each.result()[1] for each in loads)) == set(map(address, old + new))
    assert pods.restarts() == 0
