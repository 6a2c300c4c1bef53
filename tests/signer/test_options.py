"""Bad settings end `reloader sign` with status 2 and the remedy."""

import pytest
from click.testing import CliRunner

from reloader.cli.sign import command

REQUIRED = {"signer_name": "example.com/nodes", "ca_cert_file": "ca.crt", "ca_key_file": "ca.key"}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"signer_name": ""}, "RELOADER_SIGNER_NAME"),
        ({"signer_name": "nodes"}, "like example.com/nodes"),
        ({"signer_name": "example.com/a,b=c"}, "not a signer name"),
        ({"policy": "any"}, "node-client, client, serving"),
        ({"policy": "client"}, "only the names in RELOADER_ALLOWED_NAMES"),
        ({"allowed_names": "a"}, "do not limit the policy node-client"),
        ({"policy": "client", "allowed_names": "system:admin"}, "never issued"),
        ({"policy": "client", "allowed_names": "a", "allowed_groups": "system:masters"}, "never issued"),
        ({"policy": "serving", "allowed_names": "*.*.example.com"}, "at most one"),
        ({"policy": "serving", "allowed_names": "10.0.0.1/24"}, "no host bits"),
        ({"max_lifetime": "500ms"}, "1s or more"),
        ({"workers": "0"}, "RELOADER_WORKERS"),
    ],
)
def test_a_bad_setting(settings, words):
    variables = {f"RELOADER_{name.upper()}": value for name, value in (REQUIRED | settings).items()}

    result = CliRunner().invoke(command, env=variables)

    assert result.exit_code == 2
    assert words in result.output


def test_a_missing_ca_file(reloader):
    signer = reloader("sign", **REQUIRED)

    assert signer.exit_status() == 2
    assert "cannot read ca.crt: No such file" in signer.output()
