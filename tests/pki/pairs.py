"""One chain, for the tests that spell it otherwise or spoil it."""

from datetime import UTC, datetime

from tests.harness.certs import new_ca

NOW = datetime.now(UTC)
ROOT = new_ca("root")
MIDDLE = new_ca("middle", issuer=ROOT)
LEAF, RSA_LEAF, STRANGER = MIDDLE.issue(), MIDDLE.issue(key="rsa"), new_ca("middle")
CLEAN = {"tls.crt": LEAF.pem + MIDDLE.pem + ROOT.pem, "tls.key": LEAF.key_pem, "ca.crt": ROOT.pem}
