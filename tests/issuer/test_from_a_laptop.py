"""The commands that a person waits for: their progress, their Events and their requests."""

import re
import sys
from collections import Counter

import pytest
import yaml

from tests.harness.command import clean_environment
from tests.harness.lagging import SlowRelay
from tests.harness.relay import ignore_events
from tests.harness.terminal import on_terminal
from tests.issuer.site import Site

UNTIL = r", until [\d :-]+"


@pytest.fixture
def site(namespace, reloader):
    site = Site(namespace, reloader)
    site.define()
    return site


@pytest.fixture
def at_a_terminal(site):
    def run(*arguments, exits=0):
        settings = {"KUBECONFIG": str(site.admin), "RELOADER_CONFIG": str(site.config)}
        done = on_terminal([sys.executable, "-m", "reloader", *arguments], clean_environment() | settings)
        assert done.returncode == exits, done.stderr
        return done

    return run


def define_many(site, count):
    definitions = [
        {
            "signer": {"secret": f"ca-{index}"},
            "targets": [{"secret": f"leaf-{index}", "service": f"s{index}"}],
        }
        for index in range(count)
    ]
    site.config.write_text(yaml.safe_dump({"certificates": definitions}))


def test_once_shows_its_wait_with_the_log_above_it(site, at_a_terminal):
    site.once()
    site.request_rotation()

    screen = at_a_terminal("issue", "--once", "--settle=2s").stderr

    assert re.search(rf"Waiting for 1 of 1 definitions: .*settle.*{UNTIL}", screen)
    logged = [line for line in re.split(r"[\r\n]", screen) if " INFO " in line]
    assert len(logged) > 3
    assert all(re.match(r"\S+Z INFO ", line) and "Waiting for 1" not in line for line in logged)


def test_a_dry_run_counts_its_definitions_and_prints_the_same_plan(site, at_a_terminal):
    site.once()

    done = at_a_terminal("issue", "--dry-run")

    assert "1 of 1 definitions are done" in done.stderr
    assert done.stdout == site.once("--dry-run").output()


def test_status_shows_what_it_waits_for(site, at_a_terminal):
    done = at_a_terminal("status", "--wait=1s", exits=1)

    assert re.search(
        rf"Waiting for 1 of 1 definitions: secret/{site.signer}: the issuer has yet .*{UNTIL}", done.stderr
    )
    assert done.stdout.startswith(f"signer {site.signer}: waiting")


def test_rotate_shows_whether_an_issuer_has_taken_the_request(site, at_a_terminal):
    site.once()
    alone = at_a_terminal("rotate", "ca", "--wait=1s", exits=1)
    site.issuer(settle="1h").logged("settle")
    beside_an_issuer = at_a_terminal("rotate", "ca", "--wait=5s", exits=1)

    assert re.search(f"Waiting for an issuer to take the request{UNTIL}", alone.stderr)
    assert re.search(f"Waiting for the new CA to settle in every trust store{UNTIL}", beside_an_issuer.stderr)
    assert alone.stdout.startswith("Asked for a new CA")


def test_off_a_terminal_there_is_no_progress_and_rotate_fails_in_text(site):
    site.once()

    asked, error = site.rotate("ca", "--wait=1s", status=1).splitlines()
    once = site.once(settle="1s")

    assert asked.startswith("Asked for a new CA")
    assert re.match(r"\S+Z ERROR +no new CA signs after 1s", error)
    assert len(once.records()) == len(once.output().splitlines())


def test_once_loses_no_event_behind_a_slow_link(site, namespace):
    """One after another, these would take four times as long as a flush waits for an answer."""
    define_many(site, 50)
    with SlowRelay(site.cluster.port, request_delay=0.05, delay=0.05) as link:
        server = f"https://127.0.0.1:{link.port}"
        site.once(KUBECONFIG=namespace.kubeconfig(user={"token": site.cluster.token}, server=server))

    reasons = Counter(event["reason"] for event in site.events())
    assert (reasons["SecretCreated"], reasons["TargetUpdateRequired"]) == (100, 50)


def test_once_ends_although_no_event_is_answered(site, relay):
    relay.intercept = ignore_events

    run = site.once(KUBECONFIG=site.through(relay))

    assert re.search(r"dropped \d+ Events", run.output())
    assert site.issued()


def test_once_with_nothing_to_do_makes_no_request_for_each_object(site, namespace, relay):
    define_many(site, 20)
    site.once(KUBECONFIG=site.admin)

    site.once(KUBECONFIG=namespace.kubeconfig(user={"token": site.cluster.token}, server=relay.url))

    assert len([seen for seen in relay.seen if "/secrets" in seen.path]) <= 3


def test_once_watches_by_name_only_when_it_has_something_to_do(site, relay):
    site.once()
    site.once(KUBECONFIG=site.through(relay))
    assert relay.watches() == []

    site.request_rotation()
    site.once(KUBECONFIG=site.through(relay), settle="1s")
    assert "metadata.name=bundle" in {seen.query.get("fieldSelector") for seen in relay.watches()}
