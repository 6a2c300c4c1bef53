"""The issuer among Secrets whose names, types and keys another program chose."""

import subprocess

import pytest

from tests.harness import certs
from tests.issuer.site import SERVER, Site, certificates, is_signed

CERTGEN = {"cert": "cert", "key": "key", "ca": "ca"}


@pytest.fixture
def site(namespace, reloader):
    return Site(namespace, reloader)


def openssl_verifies(folder, chain, cas, *options):
    (folder / "chain").write_bytes(chain)
    (folder / "cas").write_bytes(cas)
    command = ["openssl", "verify", "-no-CApath", "-CAfile", "cas", "-untrusted", "chain", *options, "chain"]
    return subprocess.run(command, cwd=folder, capture_output=True).returncode == 0


def test_new_secrets_with_other_keys_are_opaque_and_one_leaf_serves_and_calls(site, namespace, tmp_path):
    target = {"secret": "server", "service": ["web", "metrics"], "usages": ["server", "client"]}
    site.define(bundle={"secret": "roots", "key": "tls.crt"}, targets=[target | {"keys": CERTGEN}])
    site.once()

    files = site.files("server")
    assert (files.keys(), site.files("roots")) == (CERTGEN.keys(), {"tls.crt": files["ca"]})
    assert site.secret("server")["type"] == site.secret("roots")["type"] == "Opaque"
    for purpose, service in (("sslserver", "web"), ("sslclient", "metrics")):
        options = ("-purpose", purpose, "-verify_hostname", f"{service}.{namespace.name}.svc")
        assert openssl_verifies(tmp_path, files["cert"], files["ca"], *options)


def test_existing_secrets_keep_their_type_and_other_keys_and_a_tls_one_takes_no_other_names(site, ca):
    pair = ca.issue().files
    site.create("roots", ca.files, "kubernetes.io/tls")
    site.create("server", pair | {"more": b"kept"})
    site.create("client", pair, "kubernetes.io/tls")
    targets = [SERVER, SERVER | {"secret": "client", "keys": CERTGEN}]
    site.define(bundle={"secret": "roots", "key": "tls.crt"}, targets=targets)

    assert "its tls.crt would go stale" in site.once("--dry-run", status=1).output()
    assert "its tls.crt would go stale" in site.once(status=1).records()[-1]["message"]

    roots = site.files("roots")
    assert set(certificates(roots["tls.crt"])) == {ca.certificate, site.issued()}
    assert (roots["tls.key"], site.secret("roots")["type"]) == (ca.key_pem, "kubernetes.io/tls")
    assert (site.files("server")["more"], site.secret("server")["type"]) == (b"kept", "Opaque")
    assert site.files("client") == pair


@pytest.mark.parametrize("key", ["tls.crt", "ca.crt"])
def test_below_an_intermediate_openssl_verifies_the_leaf_with_ca_crt_and_with_the_root(
    site, ca, tmp_path, key
):
    middle = certs.new_ca("middle", issuer=ca)
    site.namespace.put_secret("ca", middle.files | {key: middle.files.get(key, b"") + ca.pem})
    site.define(refresh="29d")
    site.once()

    files = site.files("server")
    assert is_signed(site.certificate("server"), [middle.certificate])
    assert files["ca.crt"] == middle.pem + ca.pem
    assert openssl_verifies(tmp_path, files["tls.crt"], files["ca.crt"])
    assert openssl_verifies(tmp_path, files["tls.crt"], ca.pem)


def test_a_target_whose_name_is_too_long_for_a_label_is_issued_all_the_same(site):
    name = "a" * 75
    site.define(targets=[{"secret": name, "service": "web"}])
    site.once(KUBECONFIG=site.admin)
    assert is_signed(site.certificate(name), site.bundle())
