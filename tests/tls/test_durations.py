"""The library's durations take the text that the variables take."""

from datetime import timedelta
from functools import partial

import pytest

from reloader import CertWatcher
from reloader.embedded import ManagedCertificate, SecretWatcher
from reloader.embedded.kopf import ManagedWebhookServer
from reloader.enroll import RotatingClient

managed = partial(ManagedCertificate, "a", service="a", namespace="a")
client = partial(RotatingClient, "certs", "CN=a", "example.com/a")
kopf_server = partial(ManagedWebhookServer, "a", service="a", namespace="a", configuration="a.example.com")

WAITS = [
    (partial(CertWatcher, "certs"), "wait", lambda made: timedelta(seconds=made._wait)),
    (partial(SecretWatcher, "a"), "wait", lambda made: made._settings.startup_timeout),
    (partial(SecretWatcher, "a"), "settle", lambda made: made._settings.settle),
    (managed, "settle", lambda made: made._issuance.wanted.settle),
    (client, "exit_after", lambda made: made._controller._exit_after),
]
LIFETIMES = [
    (managed, "lifetime", lambda made: made._issuance.wanted.lifetime),
    (partial(managed, lifetime="10m"), "ca_lifetime", lambda made: made._issuance.wanted.ca_lifetime),
    (kopf_server, "lifetime", lambda made: made._issuance.wanted.lifetime),
    (client, "lifetime", lambda made: made._controller._wanted.lifetime),
]


@pytest.mark.parametrize(("make", "keyword", "read"), WAITS + LIFETIMES)
def test_each_form_means_the_same_and_other_text_is_refused(make, keyword, read):
    for form in ("1h30m", "1H30M", "5400", 5400, timedelta(minutes=90)):
        assert read(make(**{keyword: form})) == timedelta(minutes=90)
    with pytest.raises(ValueError, match=f"^{keyword}: 'soon' is not a duration; write it like"):
        make(**{keyword: "soon"})


@pytest.mark.parametrize(("make", "keyword", "read"), WAITS)
def test_a_capital_m_is_minutes_in_a_wait(make, keyword, read):
    assert read(make(**{keyword: "6M"})) == timedelta(minutes=6)


@pytest.mark.parametrize(("make", "keyword"), [each[:2] for each in LIFETIMES])
def test_a_capital_m_is_refused_in_a_lifetime(make, keyword):
    with pytest.raises(ValueError, match=f"^{keyword}: '6M' could mean months or minutes; write 180d"):
        make(**{keyword: "6M"})
