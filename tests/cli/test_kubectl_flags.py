"""-n, --context and --kubeconfig, on the commands that people run from a laptop."""

import pytest
import yaml

CONFIG = """
certificates:
- signer: {secret: ca}
  targets:
  - {secret: leaf, hostnames: [webhook.test]}
"""


@pytest.fixture
def laptop(cluster, reloader, tmp_path):
    """Runs a command where KUBECONFIG, and the current context of --kubeconfig, both lead nowhere."""
    path = cluster.write_kubeconfig(tmp_path / "at 10:30", namespace="elsewhere")
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | {"current-context": "gone"}))

    def run(*arguments, context="test"):
        process = reloader(
            *arguments, "--kubeconfig", path, "--context", context, KUBECONFIG=tmp_path / "none"
        )
        return process.exit_status(), process.output()

    return run


def test_issue_rotate_and_doctor_work_where_the_flags_point(laptop, namespace, tmp_path):
    (tmp_path / "config.yaml").write_text(CONFIG)
    issue, here = ("issue", "--config", "config.yaml", "--settle", "0"), ("-n", namespace.name)

    status, output = laptop(*issue, "--dry-run", *here)
    assert (status, f"create  secret/{namespace.name}/leaf" in output) == (0, True), output

    status, output = laptop(*issue, "--once", *here)
    assert status == 0, output
    assert namespace.cluster.get(f"{namespace.path}/secrets/leaf")

    status, output = laptop("rotate", "ca", *here)
    assert (status, f"Secret {namespace.name}/ca" in output) == (0, True), output

    _, output = laptop("doctor", "--secret", "leaf", "--watch", "false", "--cert-dir", "certs", *here)
    assert f"{namespace.name}/leaf holds" in output, output


def test_a_context_that_does_not_exist_is_named(laptop):
    status, output = laptop("rotate", "ca", context="tset")

    assert status == 2
    assert "has no context named 'tset'" in output
