"""Settings, as people type them."""

from datetime import timedelta
from importlib.metadata import version
from pathlib import Path

import pytest
from click.testing import CliRunner

from reloader.certdir import Layout
from reloader.cli import reloader as group
from reloader.cli.options import tidy_variables
from reloader.cli.run import command, read_settings
from reloader.pki.pair import PartNames
from reloader.runtime.settings import Address
from reloader.sidecar.settings import Trust

SOURCE = {"RELOADER_SECRET": "webhook"}


def settings_from(monkeypatch, **variables):
    for name, value in (SOURCE | {f"RELOADER_{name}": value for name, value in variables.items()}).items():
        monkeypatch.setenv(name, value)
    tidy_variables()
    with command.make_context("run", []) as context:
        values = {k: v for k, v in context.params.items() if k not in ("once", "log_level", "log_format")}
        return read_settings(values)


@pytest.mark.parametrize(
    ("variable", "typed", "meant"),
    [
        ("WATCH", "True", True),
        ("WATCH", " OFF\n", False),
        ("WATCH", "0", False),
        ("WATCH", " ", True),
        ("FILE_MODE", "640", 0o640),
        ("FILE_MODE", "0o440", 0o440),
        ("FILE_MODE", " 0600 ", 0o600),
        ("LAYOUT", "Files", Layout.FILES),
        ("SYNC_PERIOD", "1H 30m", timedelta(minutes=90)),
        ("SYNC_PERIOD", "5M", timedelta(minutes=5)),
        ("SETTLE", "1M", timedelta(minutes=1)),
        ("STARTUP_TIMEOUT", "2M", timedelta(minutes=2)),
        ("SYNC_PERIOD", "", timedelta(minutes=5)),
        ("HOSTNAMES", " A.example.com ,\n::1, ", ("a.example.com", "::1")),
        ("METRICS_ADDRESS", "Off", None),
        ("METRICS_ADDRESS", "8080", Address("", 8080)),
        ("METRICS_ADDRESS", "[::1]:80", Address("::1", 80)),
        ("TRUST", "", Trust(is_auto=True)),
        ("TRUST", " Auto,", Trust(is_auto=True)),
        ("TRUST", "None", Trust()),
        ("PROBE_ADDRESS", "", Address("127.0.0.1", 9443)),
        ("PROBE_ADDRESS", "OFF", None),
        ("CERT_DIR", "~/certs", Path.home() / "certs"),
        ("CERT_DIR", "/certs/it's $5", Path("/certs/it's $5")),
        ("NOTIFY_COMMAND", "sh -c 'a && b > $CERT_DIR/x'", ("sh", "-c", "a && b > $CERT_DIR/x")),
        ("NOTIFY_COMMAND", "curl http://x/?a=1&b=2", ("curl", "http://x/?a=1&b=2")),
        ("NOTIFY_COMMAND", "find . -exec a {} \\;", ("find", ".", "-exec", "a", "{}", ";")),
        ("SECRET", " webhook\n", ("webhook",)),
        ("SECRET", "one, two,one,", ("one", "two")),
        ("SECRET_KEYS", " cert , key,\n", PartNames("cert", "key", None)),
        ("FILE_NAMES", "a.crt,a.key,.ca", PartNames("a.crt", "a.key", ".ca")),
    ],
)
def test_what_people_type_is_understood(monkeypatch, variable, typed, meant):
    assert getattr(settings_from(monkeypatch, **{variable: typed}), variable.lower()) == meant


@pytest.mark.parametrize(
    ("variable", "typed"),
    [
        ("WATCH", "maybe"),
        ("FILE_MODE", "416"),
        ("FILE_MODE", "rw-r-----"),
        ("SYNC_PERIOD", "0"),
        ("SYNC_PERIOD", "5 minutes"),
        ("STARTUP_TIMEOUT", "-1s"),
        ("LAYOUT", "hardlink"),
        ("LOG_LEVEL", "loud"),
        ("METRICS_ADDRESS", ":99999"),
        ("NAMESPACE", "../other"),
        ("SECRET", "a,metadata.namespace=b"),
        ("IDENTITY", "a,b=c"),
        ("SERVER_SECRET_NAME", "../escape"),
        ("SERVER_SECRET_NAME", "also-a-source"),
        ("HOSTNAMES", "https://example.com"),
        ("HOSTNAMES", "example.com:443"),
        ("TRUST", "deployment/webhook"),
        ("TRUST", "auto,crd/things.example.com"),
        ("CERT_DIR", '"/certs"'),
        ("CERT_DIR", "'/certs'"),
        ("CERT_DIR", "$(CERT_DIR)"),
        ("CERT_DIR", "${HOME}/certs"),
        ("CERT_DIR", "/certs/$POD"),
        ("CERT_DIR", "~nobody-of-that-name/certs"),
        ("NOTIFY_PID_FILE", '"/run/nginx.pid"'),
        ("TRUST_KUBECONFIG", "$HOME/config"),
        ("LABEL_SELECTOR", "app=$(APP)"),
        ("NOTIFY_URL", "http://127.0.0.1/$(RELOAD_PATH)"),
        *(
            ("NOTIFY_COMMAND", f"a{rest}")
            for rest in (" && b", " || b", " | b", "; b", " &", " >log", " 2>&1")
        ),
        ("NOTIFY_COMMAND", "kill -HUP $(pidof nginx)"),
        ("NOTIFY_COMMAND", "cp $CERT_DIR/tls.crt /tmp"),
        ("SECRET", ""),
        ("SECRET", ",".join(f"s{number}" for number in range(101))),
        ("SECRET_KEYS", "cert"),
        ("SECRET_KEYS", "cert,,ca"),
        ("SECRET_KEYS", "pem,pem"),
        ("FILE_NAMES", "../tls.crt,tls.key"),
        ("FILE_NAMES", "..data,tls.key"),
        ("FILE_NAMES", ".,tls.key"),
    ],
)
def test_bad_configuration_exits_2_naming_the_variable(variable, typed):
    result = CliRunner().invoke(group, ["run"], env=SOURCE | {f"RELOADER_{variable}": typed})

    assert result.exit_code == 2
    assert f"RELOADER_{variable}" in result.output


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("run --secret=policy/tls", "write tls, and set RELOADER_NAMESPACE=policy"),
        ("doctor --secret=policy/tls", "write tls, and set RELOADER_NAMESPACE=policy"),
        ("run --server-secret-name=policy/tls", "write tls, and set RELOADER_NAMESPACE=policy"),
        ("run --secret=secret/tls", "starts with a kind; write tls"),
        ("run --hostnames=10.0.0.256", "is not an IP address"),
        ("run --probe-address=10.0.0.256:9443", "is not an IP address"),
        ("sign --allowed-names=10.0.0.256", "is not an IP address"),
        ("enroll --cert-dir='/certs'", "write the path without quotes"),
        ("issue --config=$CONFIG", "write the path in full"),
        ("enroll --lifetime=6M", "months or minutes"),
        ("sign --max-lifetime=6M", "months or minutes"),
    ],
)
def test_a_likely_slip_gets_a_hint(arguments, hint):
    result = CliRunner().invoke(group, arguments.split())

    assert result.exit_code == 2
    assert hint in result.output


@pytest.mark.parametrize(
    ("name", "typed", "meant"), [("run", "SECRET_NAME", "SECRET"), ("issue", "CONFIG_FILE", "CONFIG")]
)
def test_a_missing_setting_names_the_variable_that_was_mistyped(name, typed, meant):
    result = CliRunner().invoke(group, [name], env={f"RELOADER_{typed}": "x"})

    assert result.exit_code == 2
    assert result.output.endswith(
        f"RELOADER_{typed} is not a setting, and is ignored; the nearest is RELOADER_{meant}\n"
    )


def test_a_name_needs_an_identity():
    result = CliRunner().invoke(group, ["run", "--server-secret-name=webhook"])

    assert (result.exit_code, "RELOADER_IDENTITY" in result.output) == (2, True)


def test_a_mistyped_variable_gets_the_nearest_name_and_service_links_pass(reloader):
    links = {"RELOADER_PORT": "tcp://10.0.0.1:1", "RELOADER_X_SERVICE_HOST": "10.0.0.1"}
    running = reloader("run", secret="webhook", certs_dir="x", KUBECONFIG="/nonexistent", **links)

    assert running.exit_status() == 2
    start, warning, error = (record["message"] for record in running.records())
    assert start == f"webhook-cert-reloader {version('webhook-cert-reloader')} starts `run`"
    assert warning.startswith("RELOADER_CERTS_DIR") and warning.endswith("RELOADER_CERT_DIR")
    assert error.startswith("KUBECONFIG: cannot read /nonexistent")


def test_a_text_log_line_cannot_be_forged(reloader):
    running = reloader("run", secret="webhook", log_format="TEXT", KUBECONFIG="/no\nERROR forged\x1b[2J")

    assert running.exit_status() == 2
    _, line = running.output().splitlines()
    assert r"ERROR   KUBECONFIG: cannot read /no\nERROR forged\x1b[2J" in line
