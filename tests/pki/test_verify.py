"""Agreement with Go is tested against the API server, in tests/cluster/test_trust_gate.py."""

from datetime import UTC, datetime

from reloader.pki import verify
from tests.harness.certs import new_ca


def test_issuers_that_all_sign_each_other_cost_a_bounded_search(monkeypatch):
    first = new_ca("loop")
    chain = [first.issue(), *(new_ca("loop", key=first.key) for _ in range(7))]
    checks, check = [], verify.issued_by
    monkeypatch.setattr(verify, "issued_by", lambda *link: checks.append(link) or check(*link))

    assert (
        verify.anchors([each.certificate for each in chain], [new_ca().certificate], datetime.now(UTC)) == []
    )
    assert 0 < len(checks) <= 100
