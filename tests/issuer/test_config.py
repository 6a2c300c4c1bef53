import re
from datetime import timedelta

import pytest

from reloader.errors import ConfigError
from reloader.issuer.config.definitions import Name, Profile
from reloader.issuer.config.parse import load_document, parse_config
from reloader.issuer.config.values import issuer_part, read_values
from reloader.pki.keys import KeyType
from tests.harness.cluster import ROOT
from tests.harness.manual import snippets
from tests.issuer.world import DAY, HOUR


def parse(text):
    return parse_config(text if isinstance(text, bytes) else text.encode(), "home", timedelta(seconds=30))


def signer(fields):
    return f"certificates: [{{signer: {{secret: ca, {fields}}}}}]"


def target(fields):
    return f"certificates: [{{signer: {{secret: ca}}, targets: [{{{fields}}}]}}]"


def test_the_manuals_example():
    (definition,) = parse(snippets(ROOT / "docs/issuer.md", "yaml")[0])
    server, local, uploader = definition.targets
    assert [str(place) for place in definition.places] == [
        "configmap/certs/webhook-ca-bundle",
        "validatingwebhookconfiguration/policy",
    ]
    assert server.hostnames == tuple(
        f"policy-webhook{rest}" for rest in ("", ".policy", ".policy.svc", ".policy.svc.cluster.local")
    )
    assert local.profile == Profile(90 * DAY, 45 * DAY, KeyType.RSA_2048, is_default=True)
    assert (uploader.user, uploader.groups, uploader.hostnames) == ("uploader", ("importers",), ())


def test_defaults_spellings_and_yaml_that_stays_text():
    (definition,) = parse(
        """
        clusterDomain: k8s.example.
        certificates:
          - signer: {secret: ca}
            targets:
              - &first {secret: a, user: no, groups: [007], lifetime: 86400, renewBefore: 2h}
              - {<<: *first, secret: there/b}
              - {secret: c, service: far/s, hostnames: [Hook.Example., "[0:0::1]", "*.example"]}
        """
    )
    first, second, third = definition.targets
    assert (definition.signer, definition.profile.lifetime) == (Name("home", "ca"), 365 * DAY)
    assert (first.user, first.groups, first.profile) == ("no", ("007",), Profile(DAY, 22 * HOUR))
    assert (second.secret, second.user) == (Name("there", "b"), "no")
    assert {"hook.example", "::1", "*.example", "s.far.svc.k8s.example"} < set(third.hostnames)


@pytest.mark.parametrize(
    ("fields", "lifetime", "settle"),
    [("", 365 * DAY, 100), ("refresh: 1d", 30 * DAY, 100), ("lifetime: 2m", HOUR / 30, 30)],
)
def test_the_default_lifetime_and_settle_time_fit_what_is_given(fields, lifetime, settle):
    (definition,) = parse_config(signer(fields).encode(), "home")
    assert (definition.profile.lifetime, definition.settle.total_seconds()) == (lifetime, settle)


def test_a_definitions_own_keys_and_their_defaults():
    own, plain = parse(
        """
        certificates:
          - signer: {secret: a}
            settle: 5m
            observe: false
            followWithin: 1h
            handBack: true
            targets: [{secret: t, service: s, keepPreviousCa: true}]
          - signer: {secret: b}
        """
    )
    assert (own.settle, own.observe, own.follow_within, own.hand_back) == (HOUR / 12, False, HOUR, True)
    assert (plain.settle, plain.observe, plain.follow_within, plain.hand_back) == (
        HOUR / 120,
        True,
        HOUR / 12,
        False,
    )
    assert own.targets[0].keep_previous_ca


CLEAN = "certificates:\n  - signer: {secret: ca, lifetime: 1h, refresh: 40m}\n    inject: []\n"


@pytest.mark.parametrize(
    "text",
    [
        f"{CLEAN}---\n",
        f"---\n# A template left this empty.\n---\n{CLEAN}...\n",
        CLEAN.replace("\n", "\t\n"),
        CLEAN.replace(": ", ":\t"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("1h", "1H").replace("40m", "2400S"),
        "certificates: [{signer:{secret: ca, lifetime: 1h, key:}, inject:[]}]",
    ],
    ids=["closing", "empty first", "tab at the end", "tab between", "utf-16", "bom", "capitals", "no spaces"],
)
def test_a_file_as_people_type_it_reads_like_a_clean_one(text):
    assert parse(text) == parse(CLEAN)


REFUSALS = [
    ("", "the file: must be a mapping"),
    ("{}", "certificates: is missing"),
    ("certificates: [}", "line 1, column 16 is not valid YAML"),
    ("certificates:\n\t- signer: {}", "indent with spaces, not tabs"),
    (f"{CLEAN}---\n{CLEAN}", "line 5 starts a second YAML document"),
    (f"```yaml\n{CLEAN}```", "remove the ``` lines"),
    (CLEAN.replace("inject: ", "inject:\xa0") + "    targets: []", "no-break spaces"),
    (b"\xff\x00\x01", "not valid YAML"),
    ("- " * 400_000, "line 1 is nested over 32 levels deep"),
    ("[" * 1_000_000, "nested over 32 levels"),
    ("#" * 2**21, "larger than 1 MiB"),
    ("".join(f"k{index}: v\n" for index in range(101)), "over 100 keys"),
    ("certificates: []\ncertificates: []", "line 2: the key 'certificates' is there twice"),
    ("{certificates:[], certificates:[]}", "the key 'certificates' is there twice"),
    ("{a:" + "[" * 1_000_000, "nested over 32 levels deep"),
    ("certificates: {signer: x}", "certificates: must be a list"),
    ("certificates: [{}]", "certificates[0].signer: must be a mapping"),
    ("certificates: [{signer: {secret: a/b/c}}]", "signer.secret: 'a/b/c' is not NAMESPACE/NAME"),
    ("certificates: [{signer: {secret: a}, inject: [pod/x]}]", "inject[0]: 'pod/x' is not KIND/NAME"),
    (signer("lifetme: 1h"), "signer.lifetme: is not a setting; the nearest is lifetime"),
    (signer("duration: 1h"), "signer.duration: is not a setting; the nearest is lifetime"),
    (target("secret: s, duration: 1h"), "targets[0].duration: is not a setting; the nearest is lifetime"),
    (target("secret: s, dnsNames: [a]"), "dnsNames: is not a setting; the nearest is hostnames"),
    (signer("colour: red"), "signer.colour: is not a setting; use secret, lifetime, refresh"),
    (signer("lifetime: 6M"), "signer.lifetime: '6M' could mean months or minutes"),
    (signer("lifetime: 0"), "signer.lifetime: is too short"),
    ("certificates: [{signer: {secret: ca, lifetime: 1h}, settle: 30m}]", "lower the settle time from 30m"),
    ("certificates: [{signer: {secret: ca, external: true}, handBack: true}]", "handBack: does not apply"),
    (signer("lifetime: 1m"), "signer.lifetime: must be at least three times the settle time"),
    (signer("lifetime: 5m, refresh: 30s"), "signer.refresh: must be longer than the settle time"),
    (signer("refresh: 1h"), "signer.refresh: would keep over 100 CAs"),
    (signer("refresh: 31d"), "signer.refresh: must give a refresh between 1s and the lifetime, 30d;"),
    (target("secret: s, user: u, renewBefore: 7d"), "targets[0].renewBefore: must give a refresh"),
    (signer("refresh: 1d, renewBefore: 1d"), "signer.renewBefore: says the same"),
    (signer("key: rsa-1024"), "signer.key: 'rsa-1024' is not a key type"),
    (signer("external: "), "signer.external: is empty"),
    (signer("external: maybe"), "signer.external: 'maybe' is not true or false"),
    (signer("external: true, lifetime: 1h"), "signer.lifetime: does not apply to an external CA"),
    (signer("key: [a]"), "signer.key: must be a single value"),
    (target("user: u"), "targets[0].secret: is missing"),
    (target("secret: ca, user: u"), "Secret home/ca is already used by certificates[0].signer.secret"),
    (target("secret: s"), "targets[0]: must be either a server or a client"),
    (target("secret: s, service: s, user: u"), "targets[0]: must be either a server or a client"),
    (target("secret: s, user: u, usages: [server]"), "usages: has `server`, but no names to serve"),
    (target("secret: s, service: s, usages: [signing]"), "usages[0]: 'signing' is not a usage"),
    (target("secret: s, service: s, keys: {cert: a, key: a}"), "keys: 'a' is there twice"),
    (target("secret: s, service: s, keys: {ca: ..data}"), "keys: '..data' cannot name a Secret's key"),
    (target("secret: s, service: [a, b.c]"), "service[1]: 'b.c' is not a Service's name"),
    ("certificates: [{signer: {secret: a}, bundle: {key: k}}]", "bundle: must name one object"),
    ("certificates: [{signer: {secret: a}, bundle: {secret: a}}]", "Secret home/a is already used"),
    (target("secret: s, service: s, groups: [g]"), "targets[0].groups: is for a client"),
    (target("secret: s, service: s.ns.svc"), "targets[0].service: 's.ns.svc' is not a Service's name"),
    (target("secret: s, hostnames: [a, 'b:443']"), "hostnames[1]: 'b:443' is not a host name"),
    (target("secret: s, hostnames: [10.0.0.256]"), "hostnames[0]: '10.0.0.256' is not an IP address"),
    (target(f"secret: s, user: {'é' * 33}"), "targets[0].user: must be printable text of 1 to 64 bytes"),
]


@pytest.mark.parametrize(("text", "said"), REFUSALS, ids=[said for _, said in REFUSALS])
def test_a_fault_is_named_by_its_path(text, said):
    with pytest.raises(ConfigError, match=re.escape(said)) as raised:
        parse(text)
    assert raised.value.remedy


def test_the_charts_former_list_is_refused_unless_it_is_empty():
    def read(certificates):
        text = f"issuer: {{definitions: {{a: {{signer: {{secret: ca}}}}}}, certificates: {certificates}}}"
        return read_values(issuer_part(load_document(text.encode())), "home", None, "reloader")

    assert [definition.signer for definition in read("[]")] == [Name("home", "ca")]
    with pytest.raises(ConfigError, match=r"^issuer\.certificates: is no longer read; .* in `definitions`"):
        read("[{signer: {secret: other}}]")
