"""The ConfigMap, the nodes and the options, by table."""

from contextlib import suppress

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from reloader.cli.proxy import command
from reloader.errors import ConfigError, ReloaderError
from reloader.proxy.control.config import Config, Mode, read_config
from reloader.proxy.control.nodes import shows_control_plane


def read(text):
    return read_config({"data": {"config.yaml": text}})


@pytest.mark.parametrize(
    ("text", "config"),
    [
        ("mode: auto", Config(Mode.AUTO)),
        *((text, None) for text in ("", "\r\n", "\ufeff", "# mode: disabled", "---\n", "null", "{}")),
        ("mode:\nendpoint: ''\ntls: null", None),
        ("mode: disabled", Config(Mode.DISABLED)),
        ("mode: disabled\t\n---\n", Config(Mode.DISABLED)),
        ('{"mode": "enabled"}', Config(Mode.ENABLED)),
        ("endpoint: Proxy.Example.com.", Config(host="proxy.example.com")),
        ("endpoint: proxy.example.com:8443", Config(host="proxy.example.com")),
        ("endpoint: https://proxy.example.com:8443/", Config(host="proxy.example.com")),
        ("endpoint: 192.0.2.1:443", Config(host="192.0.2.1")),
        ("endpoint: 2001:DB8:0::1", Config(host="2001:db8::1")),
        ("endpoint: https://[2001:db8::1]:8443", Config(host="2001:db8::1")),
        (
            "tls: {tlsSecretName: a, certificateAuthoritySecretName: b}",
            Config(tls_secret="a", trust_secret="b"),
        ),
    ],
)
def test_valid_config(text, config):
    assert read(text) == config


def test_no_config_map_sets_nothing_but_a_missing_key_is_a_mistake():
    assert read_config(None) is None
    with pytest.raises(ConfigError, match=r"no config\.yaml"):
        read_config({"data": {"config.yml": "mode: disabled"}})


BAD_ENDPOINTS = [
    *("http://a.example", "https://user:secret@a.example", "https://a.example/path", "a.example:0"),
    *("a.example:65536", "*.example", "a b", "192.0.2.256", "fe80::1%eth0", "\u212a.example", "x" * 64),
]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("mode: Enabled", "write auto, enabled or disabled"),
        ("mode: off", "mode is 'off'"),
        ("mode: [enabled]", "mode: must be a single value"),
        ("mdoe: disabled", "mdoe: is not a setting; the nearest is mode"),
        ("mode: disabled\nmode: enabled", "'mode' is there twice"),
        ("mode: disabled\n---\nmode: enabled", "a second YAML document"),
        ("mode: disabled\n  x: y", "line 2"),
        ("disabled", "must be a mapping"),
        ("tls: {tlsSecretName: other/name}", "own namespace"),
        ("tls: {certificateAuthoritySecretName: a}", "add tls.tlsSecretName"),
        pytest.param("[" * 16_000, "nested over 32 levels", id="deep"),
        pytest.param("#" * 20_000, "larger than 16 KiB", id="large"),
        *((f"endpoint: '{each}'", "endpoint is not a host") for each in BAD_ENDPOINTS),
    ],
)
def test_invalid_config(text, complaint):
    with pytest.raises(ConfigError, match=complaint) as raised:
        read(text)
    assert raised.value.remedy
    assert "secret@" not in str(raised.value)


@given(st.sampled_from(["", "mode: ", "endpoint: ", "tls: "]), st.text('[]{}:&*!%"\\U.-a1 \n\0é'))
def test_any_text_is_a_config_or_a_config_error(start, rest):
    with suppress(ConfigError):
        assert (read(start + rest) or Config()).mode in Mode


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"node-role.kubernetes.io/control-plane": ""}, True),
        ({"node-role.kubernetes.io/master": "false"}, True),
        ({"kubernetes.io/node-role": "control-plane"}, True),
        ({"kubernetes.io/node-role": "master"}, True),
        ({"kubernetes.io/node-role": "worker", "node-role.kubernetes.io/worker": ""}, False),
    ],
)
def test_control_plane_labels(labels, expected):
    assert shows_control_plane([{"metadata": {}}, {"metadata": {"labels": labels}}]) is expected


def test_no_nodes_is_no_answer():
    with pytest.raises(ReloaderError, match="set mode to enabled or disabled"):
        shows_control_plane([])


@pytest.mark.parametrize(
    ("option", "complaint"),
    [
        ("--pod-selector=app", "not KEY=VALUE"),
        ("--pod-selector=app!=web", "not KEY=VALUE"),
        ("--pod-selector=app=a,app=b", "two values"),
        ("--config-map=auth/proxy", "RELOADER_NAMESPACE=auth"),
        ("--config-map=with.dot", "cannot begin a Service's name"),
        ("--config-map=" + "a" * 61, "up to 60"),
        ("--listen-address=nowhere", "not an address"),
    ],
)
def test_bad_options(option, complaint):
    result = CliRunner().invoke(command, [option])

    assert result.exit_code == 2
    assert complaint in result.output


def test_a_missing_client_ca_file_is_bad_configuration(reloader, tmp_path):
    proxy = reloader("proxy", client_ca_file=tmp_path / "absent")

    assert proxy.exit_status() == 2
    assert "RELOADER_CLIENT_CA_FILE: cannot read" in proxy.output()
