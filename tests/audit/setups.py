"""Set-ups, broken and healthy. Each comes with the state and the reason that the audit must give."""

import ssl
from datetime import UTC, datetime

from tests.harness import certs
from tests.harness.certs import CLIENT, HOUR, b64
from tests.harness.cluster import MUTATING
from tests.harness.waiting import free_port

DAY = 24 * HOUR


def all_of(site):
    """Maps each name to its Hook, and the state and reason that are expected."""
    now, host, ca = datetime.now(UTC), site.host("web"), certs.new_ca()
    site.service("web")
    leaf, middle = ca.issue(host), certs.new_ca("intermediate", issuer=ca)
    good, setups = site.serve(leaf), {}
    past, future = {"start": now - 9 * DAY, "end": now - DAY}, {"start": now + DAY, "end": now + 9 * DAY}
    late = {"start": now - 90 * DAY, "end": now + DAY}

    def add(
        name, expected, port=good, bundle=ca.pem, make=site.webhook, service="web", config=None, **fields
    ):
        state, _, reason = expected.partition(" ")
        config = config or site.calls(service, port, bundle)
        setups[name] = make(name, config, **fields), state, reason or None

    def under(name, expected, root):
        add(name, expected, site.serve(root.issue(host, end=now + 90 * DAY)), root.pem)

    def url(port):
        return {"url": f"https://127.0.0.1:{port}/validate", "caBundle": b64(ca.pem)}

    add("healthy", "ok")
    add("mutating", "ok", collection=MUTATING)
    add("two-cas", "ok", bundle=certs.new_ca("other").pem + ca.pem)
    add("an-expired-ca-too", "ok", bundle=certs.new_ca("old", **past).pem + ca.pem)
    add("crlf-and-comments", "ok", bundle=b"# ours\r\n" + ca.pem.replace(b"\n", b"\r\n"))
    add("intermediate-sent", "ok", site.serve(middle.issue(host), middle))
    add("intermediate-in-bundle", "ok", site.serve(middle.issue(host)), middle.pem)
    add("leaf-in-bundle", "ok", bundle=leaf.pem)
    add("wildcard", "ok", site.serve(ca.issue("*" + host.removeprefix("web"))))
    add("rsa", "ok", site.serve(ca.issue(host, key="rsa")))
    add("short-lived", "ok", site.serve(ca.issue(host, start=now - HOUR / 2, end=now + HOUR / 2)))
    add("tls-12", "ok", site.serve(leaf, maximum_version=ssl.TLSVersion.TLSv1_2))
    add("asks-for-a-client-cert", "ok", site.serve(leaf, verify_mode=ssl.CERT_OPTIONAL))
    add("url", "ok", config=url(site.serve(ca.issue("127.0.0.1"))))
    add("conversion", "ok", make=site.crd)
    add("aggregated", "ok", make=site.api_service)

    add("leaf-ending", "warning ending", site.serve(ca.issue(host, **late | {"end": now + HOUR})))
    under("ca-ending", "warning ending", certs.new_ca("ending", **late))
    add("skips-verify", "warning not_verified", bundle=b"", make=site.api_service, insecureSkipTLSVerify=True)
    add("one-version", "warning untrusted", bundle=certs.new_ca("other").pem, make=site.crd, versions=["v1"])

    add("other-ca", "broken untrusted", bundle=certs.new_ca("other").pem)
    add("ca-made-again", "broken untrusted", bundle=certs.new_ca().pem)
    add("fails-open", "broken untrusted", bundle=certs.new_ca().pem, failurePolicy="Ignore")
    add("blank", "broken bundle_empty", bundle=b"")
    add("placeholder", "broken bundle_empty", bundle=b"\n")
    add("der", "broken bundle_empty", bundle=ca.der)
    add("joined", "broken bundle_empty", bundle=ca.pem.strip() + middle.pem)
    add("base64-twice", "broken double_base64", bundle=b64(ca.pem).encode())
    add("intermediate-missing", "broken untrusted", site.serve(middle.issue(host)))
    add("leaf-expired", "broken expired", site.serve(ca.issue(host, start=now - DAY, end=now - HOUR)))
    add(
        "leaf-from-the-future",
        "broken not_yet_valid",
        site.serve(ca.issue(host, **future | {"start": now + HOUR})),
    )
    under("ca-expired", "broken expired", certs.new_ca("old", **past))
    old = certs.new_ca("old intermediate", issuer=ca, start=now - DAY, end=now - HOUR)
    add("intermediate-expired", "broken expired", site.serve(old.issue(host), old))
    add("other-name", "broken wrong_names", site.serve(ca.issue(f"{host}.cluster.local")))
    add("common-name-only", "broken wrong_names", site.serve(certs.make(host, issuer=ca)))
    add("for-clients", "broken untrusted", site.serve(ca.issue(host, usages=[CLIENT])))
    add("plain-http", "broken handshake_failed", site.listen(None))
    add("url-other-name", "broken wrong_names", config=url(good))
    add("url-no-such-port", "broken unreachable", config=url(99999))
    add("url-no-host-name", "broken unreachable", config={"url": "https://a..invalid/validate"})
    add("url-half-a-bracket", "broken unreachable", config={"url": "https://127.0.0.1]:1/"})
    add("conversion-other-ca", "broken untrusted", bundle=certs.new_ca().pem, make=site.crd)
    add("aggregated-other-ca", "broken untrusted", bundle=certs.new_ca().pem, make=site.api_service)
    add("aggregated-down", "broken unavailable", free_port(), make=site.api_service)
    add("no-service", "broken no_service", service="gone")
    site.service("elsewhere", ports=[{"port": 8443}])
    add("no-such-port", "broken wrong_port", 443, service="elsewhere")

    add("url-down", "unknown unreachable", config=url(free_port()))
    add("wants-a-client-cert", "unknown handshake_failed", site.serve(leaf, verify_mode=ssl.CERT_REQUIRED))
    return setups
