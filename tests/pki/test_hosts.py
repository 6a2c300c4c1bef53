import pytest

from reloader.errors import InvalidValue
from reloader.pki.hosts import is_dns_name, parse_host


@pytest.mark.parametrize(
    ("typed", "spelled"),
    [
        ("Hook.Example.", "hook.example"),
        ("_a.-b-.c", "_a.-b-.c"),
        ("service.123", "service.123"),
        ("a" * 63, "a" * 63),
        ("10.0.0.255", "10.0.0.255"),
        ("[0:0::1]", "::1"),
    ],
)
def test_a_host_is_spelled_as_in_a_certificate(typed, spelled):
    assert parse_host(typed) == spelled


@pytest.mark.parametrize("typed", ["10.0.0.256", "10.0.0", "010.0.0.1", "10.0.0.1."])
def test_numbers_alone_are_a_mistyped_address(typed):
    assert not is_dns_name(typed)
    with pytest.raises(InvalidValue, match="is not an IP address; write four numbers"):
        parse_host(typed)


@pytest.mark.parametrize(
    "typed",
    ["", "a..b", "a b", "a\n", "a:443", "a.*.b", "fe80::1%eth0", "\u212a.a", "a" * 64, "a." * 127 + "a"],
)
def test_what_no_client_could_call_is_refused(typed):
    with pytest.raises(InvalidValue, match="is not a host name"):
        parse_host(typed, wildcard=True)


def test_a_wildcard_must_be_asked_for():
    assert parse_host("*.Example", wildcard=True) == "*.example"
    assert not is_dns_name("*.example")
