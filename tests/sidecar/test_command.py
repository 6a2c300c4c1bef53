"""`reloader run` as a user meets it: sources, refusals, start-up, endpoints."""

import re
import signal
import socket
import sys
from datetime import UTC, datetime, timedelta
from importlib.metadata import version

import pytest
import yaml

from tests.harness.certs import HOUR
from tests.harness.cluster import rule
from tests.harness.command import clean_environment
from tests.harness.gated import Gated
from tests.harness.terminal import on_terminal
from tests.harness.waiting import containing, until


def test_once_publishes_the_pair_and_its_ca(namespace, sidecar, ca):
    files = ca.issue().files | {"ca.crt": ca.pem}
    namespace.rotate(files)
    once = sidecar("--once")

    assert once.exit_status() == 0
    assert {name: (once.directory / name).read_bytes() for name in files} == files


def test_once_takes_kubectls_flags_and_shows_a_terminal_what_it_waits_for(cluster, namespace, ca, tmp_path):
    namespace.put_secret("tls", (leaf := ca.issue()).files)
    kubeconfig = cluster.write_kubeconfig(tmp_path / "kubeconfig", namespace="elsewhere")
    flags = (
        "--secret",
        "tls",
        "--cert-dir",
        tmp_path / "certs",
        "-n",
        namespace.name,
        "--kubeconfig",
        kubeconfig,
    )

    done = on_terminal([sys.executable, "-m", "reloader", "run", "--once", *flags], clean_environment())

    assert done.returncode == 0, done.stderr
    assert (tmp_path / "certs/tls.crt").read_bytes() == leaf.pem
    assert re.search(rf"Waiting for a pair from .*{namespace.name}.*, until .*\d\d:\d\d", done.stderr)


def test_only_secrets_with_all_three_labels_count(namespace, sidecar, ca):
    namespace.rotate((ours := ca.issue()).files)
    namespace.rotate(ca.issue().files, **{"manager-identity": "other"})
    namespace.rotate(ca.issue().files, **{"managed-by": "other"})
    namespace.rotate(ca.issue().files, name="zz-other")

    sidecar().wait_ready().publishes(ours).shows("reloader_publishes_total", 1)


def test_any_selector(namespace, sidecar, ca):
    namespace.put_secret("a", (ours := ca.issue()).files, app="web", tier="blue")
    namespace.put_secret("b", ca.issue().files, app="web", tier="old")

    running = sidecar(label_selector="app=web, tier notin (old)").wait_ready()

    running.publishes(ours).shows("reloader_publishes_total", 1)


def test_one_secret_by_name_needs_access_to_that_one_only(namespace, sidecar, ca):
    kubeconfig = namespace.kubeconfig([rule("", "secrets", "list watch", names="mine")])
    namespace.put_secret("mine", ca.issue().files)
    running = sidecar(secret="mine", KUBECONFIG=kubeconfig).wait_ready()

    namespace.put_secret("mine", (renewed := ca.issue()).files)

    running.publishes(renewed)
    running.shows("reloader_watch_restarts_total", None)


def test_several_names_each_get_a_directory(namespace, sidecar, ca):
    namespace.rotate((first := ca.issue()).files, name="first")
    running = sidecar(server_secret_name="first, second").publishes(first, "first")
    running.answers("/readyz", 503)

    namespace.rotate((second := ca.issue()).files, name="second")

    running.wait_ready().publishes(second, "second").publishes(first, "first")
    running.shows("reloader_publishes_total", 2)


def test_a_source_cluster_needs_no_other_credentials(namespace, sidecar, ca):
    namespace.rotate((leaf := ca.issue()).files)

    sidecar(source_kubeconfig=namespace.kubeconfig(), KUBECONFIG="/nonexistent").publishes(leaf)


def test_listing_alone_needs_only_the_list_verb(namespace, sidecar, ca):
    kubeconfig = namespace.kubeconfig([rule("", "secrets", "list")])
    running = sidecar(watch="False", sync_period="100ms", KUBECONFIG=kubeconfig)
    for leaf in (ca.issue(), ca.issue()):
        namespace.rotate(leaf.files)
        running.publishes(leaf)

    assert "cannot watch" not in running.output()


def test_lists_are_paged(namespace, sidecar, ca, relay):
    for _ in range(120):
        namespace.rotate({})
    namespace.rotate((last := ca.issue()).files)

    sidecar(KUBECONFIG=namespace.kubeconfig(server=relay.url)).publishes(last)

    assert ["continue" in seen.query for seen in relay.lists() if "secrets" in seen.path] == [False, True]


def test_equal_bytes_cause_no_write_and_a_longer_chain_does(namespace, sidecar, ca):
    namespace.rotate((leaf := ca.issue()).files)
    running = sidecar().wait_ready()
    generation = (running.directory / "..data").readlink()

    again = namespace.rotate(leaf.files | {"tls.crt": leaf.pem.replace(b"\n", b"\r\n")})
    running.reports("names", "webhook", message=containing(again))
    assert (running.directory / "..data").readlink() == generation

    namespace.rotate(leaf.files | {"tls.crt": leaf.pem + ca.pem})
    until(lambda: (running.directory / "tls.crt").read_bytes() == leaf.pem + ca.pem)


def test_a_bad_secret_is_named_and_counted_and_replaces_nothing(namespace, sidecar, ca):
    namespace.rotate((good := ca.issue()).files)
    running = sidecar(hostnames="127.0.0.1", log_level="debug", sync_period="200ms").wait_ready()
    other = ca.issue()
    faults = {
        "key_mismatch": other.files | {"tls.key": good.key_pem},
        "empty": {"tls.crt": b"", "tls.key": b""},
        "missing": {},
        "truncated": other.files | {"tls.key": other.key_pem[:100]},
        "expired": ca.issue(end=datetime.now(UTC) - HOUR).files,
        "wrong_names": ca.issue("elsewhere.example.com").files,
    }

    for reason, files in faults.items():
        name = namespace.rotate(files)
        assert running.logged(f"rejected Secret {namespace.name}/{name}")["reason"] == reason
        running.publishes(good).shows("reloader_publishes_total", 1)

    for reason in faults:
        running.shows("reloader_rejections_total", 1, reason=reason)
    running.shows("reloader_rejected", 1, name="webhook")  # The last has the latest notBefore.
    routes = "/readyz", "/healthz", "/status", "/metrics"
    everything = running.output() + "".join(running.answers(route, 200).data.decode() for route in routes)
    assert not [
        line for key in (good, other) for line in key.key_pem.decode().splitlines() if line in everything
    ]


def test_a_leaf_that_is_not_yet_valid_is_published_when_its_time_comes(namespace, sidecar, ca):
    namespace.rotate(ca.issue().files)
    running = sidecar().wait_ready()

    namespace.rotate((early := ca.issue(start=datetime.now(UTC) + timedelta(seconds=3))).files)

    running.publishes(early)
    assert datetime.now(UTC) >= early.certificate.not_valid_before_utc
    running.shows("reloader_rejections_total", 1, reason="not_yet_valid")


def test_an_empty_secret_at_boot_means_waiting_and_not_ready(namespace, sidecar, ca):
    namespace.put_secret("mine", {"tls.crt": b"", "tls.key": b""})
    running = sidecar(secret="mine")
    running.logged("tls.crt is empty")
    running.answers("/readyz", 503)
    running.answers("/healthz", 200)

    namespace.put_secret("mine", ca.issue().files)

    running.wait_ready()


def test_status_and_metrics_describe_the_published_leaf(namespace, sidecar, ca):
    namespace.rotate((leaf := ca.issue()).files)
    running = sidecar()
    running.logged("published")
    start, end = leaf.certificate.not_valid_before_utc, leaf.certificate.not_valid_after_utc

    assert running.reports("names", "webhook", reason="up_to_date")["certificate"]["names"] == ["127.0.0.1"]
    running.shows("reloader_certificate_expiration_timestamp_seconds", end.timestamp(), name="webhook")
    running.shows("reloader_certificate_not_before_timestamp_seconds", start.timestamp(), name="webhook")
    running.shows("reloader_syncs_total", 1, result="success")
    running.shows("reloader_last_sync_timestamp_seconds", lambda synced: synced > start.timestamp())


@pytest.mark.parametrize("timeout", ["0", "1500ms"])
def test_with_no_match_it_exits_1_naming_the_selector_and_namespace(namespace, sidecar, timeout):
    running = sidecar(startup_timeout=timeout)

    assert running.exit_status() == 1
    message = running.records()[-1]["message"]
    assert (
        f"name=webhook,managed-by=secrets-manager,manager-identity=test in namespace {namespace.name}"
        in message
    )


def test_without_rbac_it_exits_1_naming_what_to_grant(namespace, sidecar):
    running = sidecar(startup_timeout=0, KUBECONFIG=namespace.kubeconfig(rules=[]))

    assert running.exit_status() == 1
    message = running.records()[-1]["message"]
    assert 'grant the verb "list" on "secrets"' in message
    assert f"Role in namespace {namespace.name}" in message


def test_a_selector_that_the_api_server_refuses_exits_2(sidecar):
    running = sidecar(label_selector="app in (")

    assert running.exit_status() == 2
    assert "RELOADER_LABEL_SELECTOR" in running.records()[-1]["message"]


def test_a_busy_metrics_port_is_named(sidecar):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        running = sidecar(metrics_address=f"127.0.0.1:{taken.getsockname()[1]}")
        assert running.exit_status() == 1
    assert "RELOADER_METRICS_ADDRESS" in running.output()


def test_sigterm_exits_0(namespace, sidecar, ca):
    namespace.rotate(ca.issue().files)
    running = sidecar()
    running.logged("published")

    running.process.send_signal(signal.SIGTERM)

    assert running.exit_status() == 0
    assert not [record for record in running.records() if record["level"] == "error"]


def test_sigterm_before_the_first_pair_exits_1_with_the_cause(namespace, sidecar, ca):
    namespace.rotate(ca.issue().files, **{"manager-identity": "tset"})
    running = sidecar()
    running.logged("These nearly match")

    running.process.send_signal(signal.SIGTERM)

    assert running.exit_status() == 1
    assert "nearly match: webhook-00001 (manager-identity=tset)" in running.records()[-1]["message"]


def test_a_missing_secret_has_an_event_and_a_gauge_and_so_does_its_arrival(namespace, sidecar, stack):
    gated = Gated(namespace, sidecar, stack)
    running = gated.start(secret="webhok")

    until(lambda: any("nearly match: webhook" in each["message"] for each in gated.events()))
    assert gated.event("SecretMissing")["type"] == "Warning"
    running.shows("reloader_ready", 0, name="webhok")

    namespace.put_secret("webhok", gated.leaf.files)
    gated.event("SecretFound")
    running.shows("reloader_ready", 1)
    running.shows("reloader_build_info", 1, version=version("webhook-cert-reloader"))


def test_the_rule_that_a_403_advises_grants_that_one_secret(namespace, sidecar, ca):
    namespace.put_secret("mine", (leaf := ca.issue()).files)
    refused = sidecar(secret="mine", startup_timeout=0, KUBECONFIG=namespace.kubeconfig(rules=[]))
    assert refused.exit_status() == 1

    advised = yaml.safe_load(re.search(r"\{apiGroups.*\}", refused.records()[-1]["message"])[0])

    assert advised == rule("", "secrets", "list watch", names="mine")
    sidecar(secret="mine", KUBECONFIG=namespace.kubeconfig([advised])).publishes(leaf)
