"""`reloader status` beside a running issuer, on the real API server."""

import json
import ssl
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from reloader.errors import ConfigError
from reloader.issuer.config.parse import load_document
from reloader.issuer.config.values import issuer_part, read_values
from tests.harness import certs
from tests.harness.helm import Release
from tests.harness.waiting import free_port
from tests.harness.webhook import Registration, TlsServer, Webhook
from tests.issuer.site import SERVER, Site

DEFINITION = {"signer": {"secret": "ca"}, "targets": [SERVER]}


@pytest.fixture
def site(namespace, reloader):
    return Site(namespace, reloader)


@pytest.fixture
def status(site, reloader):
    def run(*arguments, exits=0, **settings):
        running = reloader(
            "status", *arguments, **{"config": site.config, "KUBECONFIG": site.admin} | settings
        )
        assert running.exit_status() == exits, running.output()
        return running.output()

    return run


@pytest.fixture
def theirs(site):
    end = datetime.now(UTC) + timedelta(days=3650)
    ca = certs.new_ca("theirs", end=end)
    site.create("server", ca.issue(end=end).files | {"ca.crt": ca.pem})
    return ca


@pytest.fixture
def follows(namespace, theirs, sidecar, stack):
    server = stack.enter_context(Webhook(sidecar(secret="server", trust="none").directory))
    return Registration(namespace, server.port, ca_bundle=theirs.pem).wait_in_force()


def only(output):
    """The one definition in the output's JSON, with its objects by their last names."""
    (found,) = json.JSONDecoder().raw_decode(output, output.index("{\n"))[0]["certificates"]
    return found | {"objects": {row["object"].split("/")[-1]: row for row in found["objects"]}}


def end_the_rollback_time(site):
    state = site.state() | {"inheritedUntil": "2020-01-01T00:00:00+00:00"}
    site.patch_files("ca", {"state.json": json.dumps(state).encode()})


def test_it_follows_a_takeover_a_rotation_and_a_hand_back_to_their_ends(site, follows, status):
    site.define(inject=[follows.reference])
    before = site.versions(follows.path)
    assert "the issuer has yet to write it" in status(exits=1)
    assert site.versions(follows.path) == before

    site.issuer(settle="2s")
    found = only(status("--wait=25s", "-o", "json", settle="2s"))
    first, server = site.certificate("ca"), found["objects"]["server"]
    assert (found["state"], found["at_rest"]) == ("taking_over", True)
    assert "the earlier CAs stay until" in found["objects"]["ca"]["message"]
    assert f"--distrust {site.signer}" in found["to_drop"]
    assert server["replicas"] == {"seen": 1, "current": 1}
    assert server["expires"] == f"{site.certificate('server').not_valid_after_utc:%FT%TZ}"
    assert found["objects"]["ca"]["expires"] == f"{first.not_valid_after_utc:%FT%TZ}"

    site.request_rotation()
    assert "at rest" in status("--wait=25s", settle="2s")
    assert site.certificate("ca") != first

    site.define(inject=[follows.reference], keys={"handBack": True})
    assert "handed_back, at rest" in status("--wait=25s", settle="2s")
    assert site.certificate("server").issuer == site.ca_bundle(follows)[0].subject
    assert "handed_back, at rest" in status()  # Under the default settle time too.


def test_a_finished_distrust_is_at_rest(site, follows, status):
    site.define(inject=[follows.reference])
    site.issuer()
    site.issued()
    site.rotate("--distrust", "ca")

    assert "up_to_date, at rest" in status("--wait=25s")


def test_a_wait_is_shown_with_its_end_and_nothing_else_is_said_off_a_terminal(site, follows, status):
    site.define(inject=[follows.reference])
    site.issuer(settle="1h").logged("until the new CA has settled")

    output = status("--wait=3s", "-o", "json", settle="1h", exits=1)

    server = only(output)["objects"]["server"]
    left = datetime.fromisoformat(server["until"]) - datetime.now(UTC)
    assert server["step"] == "wait" and timedelta(minutes=58) < left < timedelta(minutes=61)
    assert output.startswith("{") and output.endswith("not all is at rest after 3s\n")
    assert "--distrust" not in output


def test_a_replica_that_is_behind_is_named_and_keeps_the_earlier_ca(site, theirs, status, stack, tmp_path):
    files = site.files("server")
    (tmp_path / "pair.pem").write_bytes(files["tls.crt"] + files["tls.key"])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "pair.pem")
    port = stack.enter_context(TlsServer(context)).port
    site.define(inject=[Registration(site.namespace, port, ca_bundle=theirs.pem).reference])
    site.once()
    end_the_rollback_time(site)

    found = only(status("-o", "json", settle="0", exits=1))

    assert found["state"] == "stale_replicas" and str(port) in found["behind"][0]
    assert found["objects"]["server"]["replicas"] == {"seen": 1, "current": 0}
    assert "serves a leaf that needs one" in found["objects"]["ca"]["message"]


def test_a_ca_that_the_issuer_has_yet_to_drop_is_at_rest(site, follows, status):
    site.define(inject=[follows.reference])
    site.once()
    status("--wait=25s", settle="0")
    end_the_rollback_time(site)

    found = only(status("-o", "json", settle="0"))

    assert (found["state"], found["objects"]["ca"]["step"]) == ("taking_over", "write")


def test_it_says_what_it_cannot_see_or_read(site, namespace, status):
    port = free_port()
    site.define(inject=[Registration(namespace, port).reference])
    site.once()

    found = only(status("-o", "json", KUBECONFIG=site.kubeconfig))
    assert str(port) in found["unseen"] and "may not be listed" in found["unlisted"]

    site.define(targets=[SERVER | {"secret": "forbidden"}])
    assert "forbidden" in only(status("-o", "json", KUBECONFIG=site.kubeconfig, exits=1))["error"]


def test_names_choose_definitions(site, status):
    site.define()
    site.once()
    site.define(also=[{"signer": {"secret": "other-ca"}}])

    assert "other-ca" in status(exits=1)
    assert "other-ca" not in status("ca") + status(site.signer)
    assert f"other-ca, {site.signer}" in status("ca", "elsewhere/ca", exits=2)


def test_it_finds_the_charts_issuer_and_takes_its_values(site, namespace, status, stack):
    here = "-n", namespace.name
    assert "no issuer in namespace" in status(*here, config=None, exits=1)
    env = {"RELOADER_IDENTITY": "blue", "RELOADER_SETTLE": 1}
    values = {"issuer": {"enabled": True, "env": env, "definitions": {"hook": DEFINITION}}}
    release = stack.enter_context(Release(namespace, values)).upgrade()
    site.config.write_text(yaml.safe_dump(values))
    assert "--identity" in site.once(status=2).output()
    site.once(identity="blue")

    found = only(status(site.signer, "-o", "json", config=None))
    assert (found["issuer"], found["at_rest"]) == (f"{namespace.name}/{release.named('issuer')}", True)
    assert "up_to_date, at rest" in status(identity="blue")

    broken = {"data": {"config.yaml": "certificates: 1"}}
    namespace.cluster.patch(f"{namespace.path}/configmaps/{release.named('issuer')}", broken)
    assert "must be a list" in status(*here, config=None, exits=1)


def from_values(values):
    return read_values(issuer_part(load_document(yaml.safe_dump(values).encode())), "home", None, "reloader")


def test_values_may_be_a_subcharts():
    issuer = {
        "definitions": {"hook": DEFINITION, "removed": None},
        "certificates": [],
        "env": {"RELOADER_SETTLE": "7s"},
    }
    found = from_values({"issuer": {"kind": "ClusterIssuer"}, "reloader": {"issuer": issuer}, "replicas": 2})

    assert [(str(one.signer), one.settle.seconds) for one in found] == [("home/ca", 7)]


@pytest.mark.parametrize(
    ("issuer", "error"),
    [
        ({"enabled": True}, "^issuer: has no `definitions`"),
        ({"definitons": {"hook": DEFINITION}}, "the nearest is definitions"),
        ({"definitions": [DEFINITION]}, "^issuer.definitions: must be a mapping"),
        ({"definitions": {"hook": {"signer": {}}}}, "^issuer.definitions.hook.signer.secret: is missing"),
    ],
)
def test_a_fault_in_the_values_is_named_by_its_path(issuer, error):
    with pytest.raises(ConfigError, match=error):
        from_values({"issuer": issuer})
