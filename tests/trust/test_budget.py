"""A caBundle cannot make one check cost more than its budget."""

from datetime import UTC, datetime

from cryptography import x509

from reloader.pki.go import names
from reloader.trust.bundle import LONG_AGO, Bundle
from reloader.trust.chain import Chain
from tests.harness import certs


def test_past_its_budget_for_name_constraints_a_chain_is_unverifiable(monkeypatch):
    """Each CA alone is within Go's limit, and rules out only the leaf's last name."""
    hosts = [f"n{number}.example.com" for number in range(500)]
    excluded = [x509.DNSName(f"x{number}.test") for number in range(489)] + [x509.DNSName(hosts[-1])]
    constraints, key = [(x509.NameConstraints(None, excluded), True)], certs.new_key()
    cas = [certs.new_ca(key=key, extensions=constraints) for _ in range(3)]
    chain = Chain([cas[0].issue(*hosts).parsed])
    asked, is_permitted = [], names.is_permitted
    monkeypatch.setattr(names, "is_permitted", lambda *given: asked.append(1) or is_permitted(*given))

    def reason(cas):
        bundle = Bundle("it", hosts[0], {ca.parsed: LONG_AGO for ca in cas})
        return bundle.rule_on(chain, datetime.now(UTC)).fault.reason

    assert (reason(cas), len(asked)) == ("unverifiable", len(hosts))
    assert reason(cas[:1]) == "untrusted"
