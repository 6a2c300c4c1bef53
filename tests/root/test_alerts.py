"""The rendered alerts, under `promtool test rules`."""

import pytest
import yaml

from tests.harness import debian
from tests.harness.helm import render

MINUTE, HALF_HOUR, HOUR, DAY = 60, 1800, 3600, 86400
YEAR = 365 * DAY
PUBLISHED = "reloader_certificate_expiration_timestamp_seconds"
START = "reloader_certificate_not_before_timestamp_seconds"
SERVED = "reloader_served_expiration_timestamp_seconds"
CHAIN_END = "reloader_chain_expiration_timestamp_seconds"
CHAIN_START = "reloader_chain_not_before_timestamp_seconds"
ISSUER = "reloader_issuer_config_rejected"
NEAR, EXPIRING = "ReloaderLeafNearExpiry", "ReloaderLeafExpiring"
CHAIN_NEAR, CHAIN_EXPIRING = "ReloaderChainNearExpiry", "ReloaderChainExpiring"
ABSENT = "ReloaderIssuerAbsent"


def series(metric, values, pod="webhook-a", namespace="policy", **more):
    labels = {"namespace": namespace, "pod": pod, "name": "tls"} | more
    selector = ", ".join(f'{name}="{value}"' for name, value in labels.items())
    return {"series": f"{metric}{{{selector}}}", "values": values}


def renewed(first, refresh, step, times):
    """A date of a leaf that is replaced on schedule."""
    return " ".join(f"{first + n * refresh}x{refresh // step - 1}" for n in range(times))


def dates(leaf, chain, samples):
    """The start and end of a leaf, and of whatever ends its chain first. Neither is renewed."""
    values = zip((START, PUBLISHED, CHAIN_START, CHAIN_END), (*leaf, *chain), strict=True)
    return [series(metric, f"{value}x{samples}") for metric, value in values]


@pytest.fixture(scope="module")
def promtool(tmp_path_factory, request):
    """Runs one case. `firing` maps a time to all the alerts that fire then. A parameter adds chart values."""
    folder = tmp_path_factory.mktemp("rules")
    program = debian.program("promtool", "prometheus", "promtool")
    values = {"monitoring": {"prometheusRule": {"enabled": True}}} | getattr(request, "param", {})
    rules = render(values).one("PrometheusRule")["spec"]
    (folder / "rules.yml").write_text(yaml.safe_dump(rules))
    debian.run(program, "check", "rules", folder / "rules.yml")

    def run(inputs, firing, step=MINUTE, every=None, **more):
        checks = [
            {
                "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
                "eval_time": f"{time}s",
                "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in names],
            }
            for time, names in firing.items()
        ]
        case = {"interval": f"{step}s", "input_series": inputs, "promql_expr_test": checks} | more
        suite = {"rule_files": ["rules.yml"], "evaluation_interval": f"{every or step}s", "tests": [case]}
        (folder / "suite.yml").write_text(yaml.safe_dump(suite))
        debian.run(program, "test", "rules", folder / "suite.yml")

    return run


@pytest.mark.parametrize(
    ("alert", "metric", "good", "bad", "minutes"),
    [
        ("ReloaderTrustLost", "reloader_trusted", 1, 0, 1),
        ("ReloaderGateBlind", "reloader_gate_blind", 0, 1, 10),
        ("ReloaderServedDiffers", "reloader_served_matches", 1, 0, 5),
        ("ReloaderLeafHeld", "reloader_held", 0, 1, 15),
        ("ReloaderSecretRejected", "reloader_rejected", 0, 1, 5),
        ("ReloaderRotationFailing", "reloader_issuer_failing", 0, 1, 10),
        ("ReloaderRotationFailing", "reloader_issuer_config_rejected", 0, 1, 10),
        ("ReloaderProxyFailing", "reloader_proxy_sync_failing", 0, 1, 10),
        ("ReloaderProxyFailing", "reloader_proxy_config_invalid", 0, 1, 10),
    ],
)
def test_a_fault_fires_once_it_lasts_and_only_in_our_namespace(promtool, alert, metric, good, bad, minutes):
    inputs = [
        series(metric, f"{good}x9 {bad}x29 {good}x9"),
        series(metric, f"{bad}x49", namespace="elsewhere"),
    ]
    firing = {9: [], 9 + minutes: [], 10 + minutes: [alert], 41: []}

    promtool(inputs, {minute * MINUTE: alerts for minute, alerts in firing.items()})


def test_a_webhook_with_no_pair_pages_for_as_long_as_its_sidecars_restart(promtool):
    """Each runs for 2 minutes, and then waits for 5."""
    restarting = "_x9 " + "0x1 stale _x3 " * 4
    inputs = [
        series("reloader_ready", "1x8 stale", pod="replaced"),
        series("reloader_ready", restarting + "1x9", pod="new"),
    ]
    firing = {minute: ["ReloaderNoPair"] for minute in range(12, 33)} | {8: [], 36: []}

    promtool(inputs, {minute * MINUTE: alerts for minute, alerts in firing.items()})


def test_a_new_pod_with_no_pair_does_not_page_while_an_old_one_serves(promtool):
    inputs = [series("reloader_ready", "1x20", pod="old"), series("reloader_ready", "0x20", pod="new")]

    promtool(inputs, {15 * MINUTE: []})


def test_a_stale_replicas_alert_names_the_pod_the_date_and_the_cure(promtool):
    labels = {"signer": "certs/ca", "replica": "pod policy/web-1"}
    inputs = [series("reloader_issuer_stale_replica_failure_timestamp_seconds", f"{YEAR}x9", **labels)]
    expected = {
        "exp_labels": labels | {"namespace": "policy", "severity": "warning"},
        "exp_annotations": {
            "summary": "A webhook replica does not take up its new certificate.",
            "description": "pod policy/web-1 still serves an earlier leaf, and calls to it fail from "
            "1971-01-01 00:00:00 +0000 UTC. Restart it, and have it follow its Secret: with the sidecar, or "
            "a restarter such as stakater/Reloader.",
            "runbook_url": "docs/troubleshooting.md#reloaderreplicastale",
        },
    }
    fired = {"eval_time": "5m", "alertname": "ReloaderReplicaStale", "exp_alerts": [expected]}

    promtool(inputs, {4 * MINUTE: [], 5 * MINUTE: ["ReloaderReplicaStale"]}, alert_rule_test=[fired])


def test_a_disk_that_stays_full_fires_and_one_failed_write_does_not(promtool):
    errors, alert = "reloader_publish_errors_total", ["ReloaderPublishFailing"]

    promtool([series(errors, "0x9 3+3x19 60x20")], {14 * MINUTE: [], 15 * MINUTE: alert, 33 * MINUTE: []})
    promtool([series(errors, "0x9 1x30")], {minute * MINUTE: [] for minute in range(10, 20)})


@pytest.mark.parametrize(
    ("state", "reason", "impact", "firing"),
    [
        ("broken", "untrusted", "skips", ["ReloaderWebhookBroken"]),
        ("warning", "ending", "blocks", ["ReloaderWebhookAtRisk"]),
        ("unknown", "unreachable", "blocks", ["ReloaderWebhookUnknown"]),
        ("warning", "not_verified", "blocks", []),
        ("warning", "untrusted", "none", []),
        ("ok", "", "blocks", []),
        ("skipped", "control_plane", "blocks", []),
    ],
)
def test_an_audits_finding_fires_once_it_lasts(promtool, state, reason, impact, firing):
    labels = f'namespace="policy", object="a/b", state="{state}", reason="{reason}", impact="{impact}"'
    inputs = [{"series": f"reloader_audit_state{{{labels}}}", "values": "1x30"}]

    promtool(inputs, {9 * MINUTE: [], 21 * MINUTE: firing})


def test_a_webhook_that_blocks_requests_pages_after_a_minute(promtool):
    labels = 'namespace="policy", object="a/b", state="broken", reason="calls_fail", impact="blocks"'
    inputs = [{"series": f"reloader_audit_state{{{labels}}}", "values": "1x30"}]

    promtool(inputs, {0: [], MINUTE: ["ReloaderWebhookBroken"]})


@pytest.mark.parametrize(
    ("values", "firing"),
    [
        pytest.param(renewed(0, 5 * MINUTE, MINUTE, 12), [], id="a list every five minutes"),
        pytest.param("600x59", ["ReloaderSyncStale"], id="none after the tenth minute"),
        pytest.param("0x59", ["ReloaderSyncStale"], id="never"),
    ],
)
def test_stale_syncs(promtool, values, firing):
    promtool([series("reloader_last_sync_timestamp_seconds", values)], {15 * MINUTE: [], 40 * MINUTE: firing})


@pytest.mark.parametrize("lifetime", [DAY, 30 * DAY, 10 * YEAR], ids=["24h", "30d", "10y"])
def test_a_leaf_that_is_renewed_by_80_percent_is_never_even_pending(promtool, lifetime):
    step = lifetime // 100
    inputs = [
        series(metric, renewed(first, 80 * step, step, 3))
        for metric, first in ((PUBLISHED, lifetime), (START, 0))
    ]
    nothing = {"expr": "count_over_time(ALERTS[30y])", "eval_time": f"{239 * step}s", "exp_samples": []}

    promtool(inputs, {}, step, promql_expr_test=[nothing])


def test_a_24_hour_leaf_that_is_not_renewed_warns_and_then_pages(promtool):
    firing = {20 * HOUR: [], 21 * HOUR: [NEAR], 23 * HOUR + HALF_HOUR: [NEAR, EXPIRING]}
    inputs = [series(PUBLISHED, f"{DAY}x100"), series(START, "0x100")]

    promtool(inputs, firing | {25 * HOUR: [NEAR, EXPIRING]}, 15 * MINUTE)


def test_an_old_ten_year_leaf_warns_with_no_history(promtool):
    inputs = [series(PUBLISHED, f"{YEAR}x10"), series(START, f"{-9 * YEAR}x10")]

    promtool(inputs, {4 * MINUTE: [], 6 * MINUTE: [NEAR]})


def test_a_server_that_clings_to_an_old_leaf_pages_with_its_name_and_the_time_left(promtool):
    inputs = [series(PUBLISHED, f"{DAY}x60"), series(SERVED, f"{HOUR}x60")]
    expected = {
        "exp_labels": {"severity": "critical", "namespace": "policy", "pod": "webhook-a"},
        "exp_annotations": {
            "summary": "A webhook's certificate expires within the hour, or has expired.",
            "description": "The leaf of policy/webhook-a has 30m 0s left.",
            "runbook_url": "docs/troubleshooting.md#reloaderleafexpiring",
        },
    }

    alert = {"alertname": EXPIRING, "eval_time": "30m", "exp_alerts": [expected]}
    promtool(inputs, {30 * MINUTE: [EXPIRING]}, alert_rule_test=[alert])


@pytest.mark.parametrize(
    ("lifetime", "percent"),
    [
        pytest.param(30 * DAY, 67, id="30 days rotated on day 20, as by Gardener and our issuer"),
        pytest.param(10 * MINUTE, 80, id="10m"),
        pytest.param(DAY, 80, id="24h"),
        pytest.param(10 * YEAR, 99, id="10y rotated five weeks before its end"),
    ],
)
def test_a_ca_that_is_rotated_in_time_is_never_even_pending(promtool, lifetime, percent):
    step = lifetime // 100
    inputs = [
        series(metric, renewed(first, percent * step, step, 3))
        for metric, first in ((CHAIN_END, lifetime), (CHAIN_START, 0), (PUBLISHED, 20 * YEAR), (START, 0))
    ]
    end = f"{(3 * percent - 1) * step}s"
    nothing = {"expr": "count_over_time(ALERTS[40y])", "eval_time": end, "exp_samples": []}

    promtool(inputs, {}, step, promql_expr_test=[nothing])


def test_a_30_day_ca_above_a_ten_year_leaf_warns_and_then_pages(promtool):
    both = [CHAIN_NEAR, CHAIN_EXPIRING]
    firing = {25 * DAY: [], 26 * DAY: [CHAIN_NEAR], 30 * DAY - HOUR: [CHAIN_NEAR]}
    inputs = dates(leaf=(0, 10 * YEAR), chain=(0, 30 * DAY), samples=3000)

    promtool(inputs, firing | {30 * DAY - HALF_HOUR: both, 31 * DAY: both}, 15 * MINUTE)


def test_a_ten_year_ca_warns_in_its_last_30_days(promtool):
    inputs = dates(leaf=(0, YEAR), chain=(-10 * YEAR, 31 * DAY), samples=48)

    promtool(inputs, {23 * HOUR: [], 26 * HOUR: [CHAIN_NEAR]}, HOUR)


def test_a_new_leaf_that_is_cut_short_to_its_cas_end_does_not_hide_that_end(promtool):
    inputs = dates(leaf=(0, DAY), chain=(-29 * DAY, DAY), samples=10)

    promtool(inputs, {6 * MINUTE: [CHAIN_NEAR]})


def test_a_leaf_that_ends_its_own_chain_is_reported_once(promtool):
    inputs = dates(leaf=(-DAY, HALF_HOUR), chain=(-DAY, HALF_HOUR), samples=10)

    promtool(inputs, {6 * MINUTE: [NEAR, EXPIRING]})


@pytest.mark.parametrize(
    ("start", "end", "firing"),
    [
        pytest.param(-9 * YEAR, 31 * DAY, [], id="an old CA with 31 days left"),
        pytest.param(-9 * YEAR, 29 * DAY, ["NearExpiry"], id="with 29 days left"),
        pytest.param(-9 * YEAR, 23 * HOUR, ["NearExpiry", "Expiring"], id="with 23 hours left"),
        pytest.param(-YEAR, -DAY, ["NearExpiry", "Expiring"], id="expired"),
        pytest.param(-18 * HOUR, 6 * HOUR, [], id="a CA of one day, at 75%"),
    ],
)
def test_the_end_of_the_signers_chain(promtool, start, end, firing):
    inputs = [
        series("reloader_ca_not_before_timestamp_seconds", f"{start}x10"),
        series("reloader_ca_expiration_timestamp_seconds", f"{end}x10"),
    ]

    promtool(inputs, {MINUTE: [], 6 * MINUTE: [f"ReloaderSignerCa{each}" for each in firing]})


@pytest.mark.parametrize("is_external", [True, False])
def test_only_an_external_ca_warns_when_it_is_due(promtool, is_external):
    def of(metric, value, labels):
        return {
            "series": f'reloader_issuer_{metric}{{namespace="policy", {labels}}}',
            "values": f"{value}x30",
        }

    inputs = [of("external", int(is_external), 'secret="certs/ca"')]
    for labels, due in (
        ('kind="signer", secret="certs/ca"', 10 * MINUTE),
        ('kind="target", secret="a/b"', 0),
    ):
        inputs.append(of("certificate_expiration_timestamp_seconds", 30 * DAY, labels))
        inputs.append(of("next_renewal_timestamp_seconds", due, labels))

    promtool(inputs, {14 * MINUTE: [], 17 * MINUTE: ["ReloaderExternalCaNearExpiry"] * is_external})


def test_an_issuer_that_goes_is_missed_and_one_that_is_replaced_is_not(promtool):
    inputs = [
        series(ISSUER, "0x9 stale", pod="issuer-a"),
        series(ISSUER, "_x20 0x19 stale", pod="issuer-b"),
        series(ISSUER, "_x70 0x9", pod="issuer-c"),
        series(ISSUER, "0x9 stale", namespace="elsewhere"),
    ]
    firing = {19: [], 30: [], 54: [], 55: [ABSENT], 71: []}

    promtool(inputs, {minute * MINUTE: alerts for minute, alerts in firing.items()})


def test_a_namespace_that_never_had_an_issuer_misses_none(promtool):
    promtool([series("reloader_trusted", "1x60")], {HOUR: []})


@pytest.mark.parametrize("promtool", [{"example": {"enabled": True}}], ids=["example"], indirect=True)
def test_a_release_misses_its_own_issuer_even_if_that_never_ran(promtool):
    inputs = [
        series(ISSUER, "0x60", pod="other-webhook-cert-reloader-issuer-5d8f-x2k4q"),
        series(ISSUER, "_x30 0x30", pod="demo-webhook-cert-reloader-issuer-7c9b-m6n8p"),
    ]

    promtool(inputs, {14 * MINUTE: [], 16 * MINUTE: [ABSENT], 31 * MINUTE: []})


@pytest.mark.parametrize(
    ("values", "firing"),
    [
        pytest.param(renewed(DAY, 16 * HOUR, HALF_HOUR, 2), [], id="renewed"),
        pytest.param("0x64", [], id="off"),
        pytest.param(f"{DAY}x64", ["ReloaderProxyCertificateExpiring"], id="not renewed"),
    ],
)
def test_the_proxys_certificate(promtool, values, firing):
    inputs = [series("reloader_proxy_certificate_expiration_timestamp_seconds", values)]

    promtool(
        inputs, {15 * HOUR + HALF_HOUR: [], 19 * HOUR: [], 21 * HOUR: firing, 25 * HOUR: firing}, HALF_HOUR
    )


@pytest.mark.parametrize(
    ("reason", "values", "firing"),
    [
        ("upstream_failed", "0+10x30", ["ReloaderProxyErrors"]),
        ("review_failed", "0+10x30", ["ReloaderProxyErrors"]),
        ("internal_error", "0+10x30", ["ReloaderProxyErrors"]),
        ("upstream_failed", "0+1x30", []),
        ("bad_token", "0+1000x30", []),
        ("throttled", "0+1x30", ["ReloaderProxyOverloaded"]),
        ("throttled", "0 500x29", []),
    ],
)
def test_the_proxys_refusals_among_a_flood_of_strangers(promtool, reason, values, firing):
    inputs = [
        series("reloader_proxy_refusals_total", values, reason=reason),
        series("reloader_proxy_requests_total", "0+100x30", code=200),
        series("reloader_proxy_requests_total", "0+10000x30", code=401),
    ]

    promtool(inputs, {9 * MINUTE: [], 12 * MINUTE: firing, 25 * MINUTE: firing})


def test_a_proxy_that_keeps_dropping_connections(promtool):
    inputs = [series("reloader_proxy_connections_dropped_total", "0+5x20 100x20")]

    promtool(inputs, {9 * MINUTE: [], 15 * MINUTE: ["ReloaderProxyOverloaded"], 30 * MINUTE: []})
