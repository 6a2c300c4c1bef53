"""Secrets and servers that call a pair's parts something else, and several Secrets by name."""

import json

import pytest

from tests.harness.certs import served, trusting
from tests.harness.cluster import rule
from tests.harness.waiting import until
from tests.harness.webhook import Webhook


def as_certgen(leaf, ca):
    return {"cert": leaf.pem, "key": leaf.key_pem, "ca": ca.pem}


def visible(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if not path.name.startswith("..")}


@pytest.mark.parametrize("layout", ["symlink", "files"])
def test_a_server_follows_other_keys_under_other_file_names(namespace, sidecar, reloader, stack, ca, layout):
    namespace.put_secret("tls", as_certgen(first := ca.issue(), ca))
    settings = {
        "secret": "tls",
        "secret_keys": "cert, key, ca",
        "file_names": "a.crt,a.key",
        "layout": layout,
    }
    running = sidecar(sync_period="100ms", **settings).wait_ready()
    server = stack.enter_context(Webhook(running.directory, cert_name="a.crt", key_name="a.key"))
    assert visible(running.directory) == {"a.crt": first.pem, "a.key": first.key_pem}

    namespace.put_secret("tls", as_certgen(second := ca.issue(), ca))

    until(lambda: served(server.port, trusting(ca)) == second.der)
    doctor = reloader("doctor", cert_dir=running.directory, KUBECONFIG=namespace.kubeconfig(), **settings)
    assert doctor.exit_status() == 0
    running.shows("reloader_publishes_total", 2)


def test_a_pair_under_other_file_names_stays(namespace, sidecar, ca):
    namespace.rotate((leaf := ca.issue()).files | {"ca.crt": ca.pem})
    first = sidecar("--once")
    assert first.exit_status() == 0

    assert sidecar("--once", cert_dir=first.directory, file_names="cert,key,ca").exit_status() == 0

    assert visible(first.directory) == as_certgen(leaf, ca) | leaf.files | {"ca.crt": ca.pem}


def test_a_secret_that_lacks_its_keys_is_refused_with_those_it_has(namespace, sidecar, ca):
    namespace.put_secret("tls", as_certgen(ca.issue(), ca))

    record = sidecar(secret="tls").logged("rejected Secret")

    assert "tls.crt is missing (it has the keys ca, cert, key)" in record["message"]
    assert (record["reason"], "RELOADER_SECRET_KEYS" in record["message"]) == ("missing", True)


def test_several_secrets_by_name_need_access_to_those_only(namespace, sidecar, reloader, ca):
    settings = {
        "secret": "one, two",
        "KUBECONFIG": namespace.kubeconfig([rule("", "secrets", "list watch", "one two")]),
    }
    namespace.put_secret("one", (first := ca.issue()).files)
    running = sidecar(**settings).publishes(first, "one")
    running.answers("/readyz", 503)

    for _ in range(2):
        namespace.put_secret("two", (second := ca.issue()).files)
        running.publishes(second, "two")

    running.wait_ready().publishes(first, "one").shows("reloader_publishes_total", 1, name="one")
    running.shows("reloader_watch_restarts_total", None)
    doctor = reloader("doctor", "--json", cert_dir=running.directory, **settings)
    assert doctor.exit_status() == 0
    assert [each["link"] for each in json.loads(doctor.output())["links"]].count("files") == 2
