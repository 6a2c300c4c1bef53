"""From the latest release's chart and image to this checkout's, in real pods under load."""

import pytest

from tests.harness.helm import CHART, Release
from tests.harness.pods import IMAGE
from tests.harness.releases import LATEST, check_out
from tests.root.pods.test_example import EXAMPLE, SETTLE, Example

pytestmark = pytest.mark.timeout(900)


def test_an_upgrade_fails_no_admission_and_issues_nothing(namespace, pods, stack, tmp_path):
    values = EXAMPLE | {
        "issuer": {"env": SETTLE},
        "sidecar": {"env": SETTLE},
        "image": IMAGE | {"tag": LATEST},
    }
    release = stack.enter_context(Release(namespace, values, check_out(LATEST, tmp_path) / "helm")).upgrade()
    example = Example(release, pods)
    ca, ca_bundle, leaves = example.ca(), example.ca_bundle(), example.leaves()

    with example.admissions() as admissions:
        release.helm("upgrade", CHART, "--reuse-values", f"--set=image.tag={IMAGE['tag']}")
        for name in (example.issuer, example.name):
            pods.rolled_out(name)
        pods.until(lambda: len(pods.all()) == 3, "the old pods to end")
        # The old image has no such command.
        pods.kubectl("exec", f"deploy/{example.issuer}", "--", "reloader", "status", "--wait=1m")
        admissions.more(20)
        assert (example.ca(), example.ca_bundle(), example.leaves()) == (ca, ca_bundle, leaves)

        example.ask_for_a_ca()
        example.await_successor(ca)
        admissions.more(20)

    print(f"{admissions.count} admissions")
    assert admissions.failures == []
    assert pods.restarts() == 0
