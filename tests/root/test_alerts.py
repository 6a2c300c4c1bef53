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
NEAR, EXPIRING = "ReloaderLeafNearExpiry", "ReloaderLeafExpiring"


def series(metric, values, pod="webhook-a", namespace="policy"):
    return {"series": f'{metric}{{namespace="{namespace}", pod="{pod}", name="tls"}}', "values": values}


def renewed(first, refresh, step, times):
    """A date of a leaf that is replaced on schedule."""
    return " ".join(f"{first + n * refresh}x{refresh // step - 1}" for n in range(times))


@pytest.fixture(scope="module")
def promtool(tmp_path_factory):
    """Runs one case. `firing` maps a time to all the alerts that fire then."""
    folder = tmp_path_factory.mktemp("rules")
    program = debian.program("promtool", "prometheus", "promtool")
    rules = render({"monitoring": {"prometheusRule": {"enabled": True}}}).one("PrometheusRule")["spec"]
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
        ("ReloaderServedDiffers", "reloader_served_matches", 1, 0, 5),
        ("ReloaderLeafHeld", "reloader_held", 0, 1, 15),
        ("ReloaderSecretRejected", "reloader_rejected", 0, 1, 5),
        ("ReloaderRotationFailing", "reloader_issuer_failing", 0, 1, 10),
        ("ReloaderRotationFailing", "reloader_issuer_config_rejected", 0, 1, 10),
    ],
)
def test_a_fault_fires_once_it_lasts_and_only_in_our_namespace(promtool, alert, metric, good, bad, minutes):
    inputs = [
        series(metric, f"{good}x9 {bad}x29 {good}x9"),
        series(metric, f"{bad}x49", namespace="elsewhere"),
    ]
    firing = {9: [], 9 + minutes: [], 10 + minutes: [alert], 41: []}

    promtool(inputs, {minute * MINUTE: alerts for minute, alerts in firing.items()})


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
            "runbook_url": "docs/runbook.md#reloaderleafexpiring",
        },
    }

    alert = {"alertname": EXPIRING, "eval_time": "30m", "exp_alerts": [expected]}
    promtool(inputs, {30 * MINUTE: [EXPIRING]}, alert_rule_test=[alert])
