"""The proxy is chosen as Go's httpproxy package chooses it."""

import pytest

from reloader.errors import ConfigError
from reloader.kube.proxies import proxy_for


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("api.example.com", "", True),
        ("localhost:6443", "", False),
        ("127.0.0.2", "", False),
        ("[::1]:6443", "", False),
        ("api.example.com", "*", False),
        ("api.example.com", "other.org, Example.COM", False),
        ("example.com", "example.com", False),
        ("example.com", ".example.com", True),
        ("api.example.com", "*.example.com", False),
        ("notexample.com", "example.com", True),
        ("api.example.com", "example.com:443", False),
        ("api.example.com:6443", "example.com:443", True),
        ("192.0.2.1", "192.0.2.0/24", False),
        ("198.51.100.1", "192.0.2.0/24,.100.1", True),
        ("192.0.2.1:6443", "192.0.2.1:6443", False),
        ("[2001:db8::1]", "2001:db8::/32", False),
        ("[2001:db8::1]", "[2001:db8::1]:443", False),
        ("api.example.com", "192.0.2.0/24,,", True),
    ],
)
def test_no_proxy(server, no_proxy, proxied):
    chosen = proxy_for(f"https://{server}", None, {"https_proxy": "proxy:3128", "NO_PROXY": no_proxy})

    assert (chosen and str(chosen)) == ("http://proxy:3128" if proxied else None)


def test_proxy_url_outranks_the_variables_and_the_scheme_picks_the_variable():
    variables = {"HTTPS_PROXY": "http://upper", "https_proxy": "http://lower", "HTTP_PROXY": "http://plain"}

    assert proxy_for("https://localhost", "socks5://own", variables | {"NO_PROXY": "*"}).host == "own"
    assert [proxy_for(f"{scheme}://api", None, variables).host for scheme in ("https", "http")] == [
        "upper",
        "plain",
    ]


def test_a_bad_proxy_is_named_without_its_password():
    with pytest.raises(ConfigError, match="HTTPS_PROXY") as failure:
        proxy_for("https://api", None, {"HTTPS_PROXY": "ftp://me:hunter2@proxy"})
    assert "hunter2" not in str(failure.value)
