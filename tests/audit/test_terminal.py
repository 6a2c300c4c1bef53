"""The report as people read it."""

from datetime import UTC, datetime

import pytest

from reloader.audit import terminal
from reloader.audit.report import Report
from reloader.survey.observations import ProxyResult
from tests.audit.cases import HOST, judged, secret
from tests.harness import certs

CA, OTHER = certs.new_ca("ours"), certs.new_ca("other")
GOOD = CA.issue(HOST)
LONG = "validating/gatekeeper-validating-webhook-configuration"


@pytest.fixture
def show(capsys, monkeypatch):
    for name in ("COLUMNS", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)

    def show(*decisions, width=None):
        terminal.show(Report(datetime.now(UTC), decisions, {}), width)
        return capsys.readouterr().out

    return show


def table(output):
    return [line.split() for line in output.partition("\n\n")[0].splitlines()]


@pytest.mark.parametrize(
    ("width", "headers", "is_whole"),
    [
        (None, "STATE WEBHOOK REASON REQUESTS EXPIRES MANAGER SECRET", True),
        (110, "STATE WEBHOOK REASON REQUESTS EXPIRES MANAGER", True),
        (80, "STATE WEBHOOK REASON REQUESTS EXPIRES", False),
        (40, "STATE WEBHOOK REQUESTS", False),
    ],
)
def test_a_row_is_one_line_and_the_details_have_the_whole_name(show, width, headers, is_whole):
    hook = {"object": LONG, "failure_policy": "Ignore"}

    output = show(judged(OTHER.pem, GOOD, stored=secret(GOOD.files), hook=hook), width=width)

    head, row = table(output)
    assert head == headers.split() and len(row) == len(head) and "unchecked" in row
    assert (row[1] == LONG) == is_whole
    (title,) = (line for line in output.splitlines() if "validatingwebhookconfiguration/" in line)
    assert title.endswith(LONG.partition("/")[2])
    assert not width or all(len(line) <= width for line in output.splitlines() if line != title)


def test_webhooks_that_fare_the_same_are_shown_once(show):
    broken = [judged(OTHER.pem, GOOD, hook={"name": name}) for name in ("a.io", "b.io")]
    crds = [judged(CA.pem, GOOD, hook={"object": f"crd/things{n}.io", "name": ""}) for n in range(40)]

    output = show(*broken, judged(CA.pem, GOOD, hook={"name": "c.io"}), *crds)

    assert [row[:3] for row in table(output)[1:]] == [
        ["BROKEN", "validating/web", "(a.io"],
        ["ok", "validating/web", "(c.io)"],
        ["ok", "crd/things0.io", "+39"],
    ]
    assert output.count("Cause") == 1 and "validatingwebhookconfiguration/web (a.io, b.io)\n" in output
    assert output.endswith("\n2 broken, 41 ok\n")


@pytest.mark.parametrize("width", [None, 80])
def test_two_rows_of_one_object_can_be_told_apart(show, width):
    hooks = {"validation.gatekeeper.sh": "Ignore", "check-ignore-label.gatekeeper.sh": "Fail"}
    fields = [{"object": LONG, "name": name, "failure_policy": policy} for name, policy in hooks.items()]

    _, first, second = table(show(*(judged(CA.pem, GOOD, hook=hook) for hook in fields), width=width))

    assert first[2].startswith("(validation") and second[2].startswith("(check-ignore")


def test_only_the_api_servers_evidence_makes_it_pass(show):
    unconfirmed, confirmed = (
        show(judged(CA.pem, GOOD)),
        show(judged(CA.pem, GOOD, proxied=[ProxyResult(True)])),
    )

    assert "tls ok" in unconfirmed and "pass" not in table(unconfirmed)[1]
    assert "tls ok" not in confirmed and "pass" in table(confirmed)[1]


def test_a_command_stays_on_one_line_and_serves_every_object_that_is_shown_with_it(show):
    stored = secret(GOOD.files | {"ca.crt": CA.pem})
    hooks = [{"object": f"crd/things{number}.io", "name": ""} for number in range(7)]

    output = show(*(judged(OTHER.pem, GOOD, stored=stored, hook=hook) for hook in hooks), width=60)

    patches = [line for line in output.splitlines() if "kubectl patch" in line]
    assert len(patches) == 7 and all(line.endswith("}}'") for line in patches)
    assert output.count("ca=$(") == 7


def test_text_from_the_cluster_is_shown_and_not_obeyed(show):
    words = "\x1b[2J\x9b\r\nok\u202e[link=x][/b]:smile:"
    stranger = certs.new_ca(words).issue(HOST)

    output = show(judged(CA.pem, stranger, hook={"writer": words, "object": "apiservice/\x1b[2J[red]"}))

    assert all(line.isprintable() for line in output.split("\n"))
    assert r"written by \x1b[2J\x9b\r\nok\u202e[link=x][/b]:smile:" in output
    assert table(output)[1][1] == r"apiservice/\x1b[2J[red]"
