"""The way out, by table. tests/root/pods/test_adopt_steps.py pastes it."""

import json
import shlex
from dataclasses import replace
from datetime import timedelta

import pytest
import yaml

from reloader.adopt.helm import Release, history_in, value_at
from reloader.adopt.undo import Takeover, undo_script
from reloader.issuer.config.parse import parse_config
from reloader.survey.managers.table import CERT_MANAGER, PROGRAMS
from tests.adopt.cases import hook
from tests.adopt.test_recipes import CHARTS
from tests.audit.cases import deployed
from tests.audit.shell import SHELLS, paste
from tests.harness import helm
from tests.harness.cluster import ROOT

ROWS = {program.recipe.name: program for program in PROGRAMS}


def taken_over(chart, *earlier, **fields):
    """By the recipe's two files. `earlier` are the user's values before that."""
    ours, theirs = (
        yaml.safe_load((CHARTS / chart / name).read_text()) for name in ("issuer.yaml", "values.yaml")
    )
    config = json.dumps({"certificates": list(ours["issuer"]["definitions"].values())})
    takeover = Takeover(
        named=("validating/web",),
        issuer=deployed(),
        definitions=tuple(parse_config(config.encode(), "certs", timedelta())),
        webhooks=(hook(),),
        ours=Release("certs", "certs", [ours]),
        theirs=Release("theirs", "home", [theirs, *earlier]),
        manager=ROWS[chart],
    )
    return replace(takeover, **fields)


def line_with(words, takeover):
    (line,) = (line for line in undo_script(takeover) if words in line)
    return line


@pytest.mark.parametrize("chart", ROWS)
def test_every_recipe_has_a_way_out_that_hands_back_first_and_leaves_last(chart, tmp_path):
    takeover = taken_over(chart, lacks_backup=True)
    turn_on = {"knative-operator": [], "metrics-server": ["RESUMED"]}.get(chart, ["helm upgrade theirs"])
    check = '"renews": false' if ROWS[chart].renews else "No program renews"

    script = "\n".join(undo_script(takeover))

    order = ['"handBack":true', "hand-back}=done", "reloader status", *turn_on, check, "issuer.enabled=false"]
    places = [script.index(words) for words in order]
    assert places == sorted(places)
    for shell in SHELLS:
        paste([f"parsed() {script}"], tmp_path, shell=shell)


def test_what_the_user_had_set_comes_back_and_the_rest_is_the_charts_default():
    takeover = taken_over("gatekeeper", {"audit": {"disableCertRotation": True}})

    words = shlex.split(line_with("helm upgrade theirs", takeover))

    assert {"controllerManager.disableCertRotation=false", "audit.disableCertRotation=true"} < set(words)


@pytest.mark.parametrize(
    ("chart", "lacks_backup", "deleted"),
    [("kyverno", True, 4), ("kyverno", False, 0), ("ingress-nginx", True, 1), ("gatekeeper", True, 0)],
)
def test_our_last_leaf_is_deleted_only_for_a_manager_that_would_keep_it(chart, lacks_backup, deleted):
    script = undo_script(taken_over(chart, lacks_backup=lacks_backup))

    assert sum(" delete secret/" in line for line in script) == deleted
    assert sum("insist restore" in line for line in script) == deleted


def test_an_issuer_that_helm_did_not_install_is_waited_for_once_the_user_has_asked_it_to_hand_back():
    takeover = taken_over("gatekeeper", ours=None)
    asked = replace(takeover, definitions=[replace(one, hand_back=True) for one in takeover.definitions])

    assert line_with("Add handBack: true", takeover).endswith("exit 1")
    assert "Add handBack" not in str(undo_script(asked)) and "configmap/config" in line_with("status", asked)


def test_without_a_recipe_the_user_turns_the_manager_on_and_says_so():
    takeover = taken_over("gatekeeper", manager=CERT_MANAGER)

    assert "RESUMED" in line_with("Create the Certificate", takeover) and "CHART:?" not in str(
        undo_script(takeover)
    )


@pytest.mark.parametrize("version", ["helm", "helm3"])
def test_a_definition_with_a_dot_in_its_name_is_handed_back_and_removed(namespace, tmp_path, stack, version):
    definitions = {name: {"signer": {"secret": name}} for name in ("team.tls", "other")}
    values = {"issuer": {"enabled": True, "definitions": definitions}}
    release = stack.enter_context(helm.Release(namespace, values)).upgrade()
    (tmp_path / "helm").symlink_to(ROOT / "helm")

    def history():
        return history_in(
            namespace.cluster.get(f"{namespace.path}/secrets?labelSelector=owner%3Dhelm")["items"]
        )

    config = json.dumps({"certificates": [definitions["team.tls"]]}).encode()
    takeover = taken_over(
        "gatekeeper",
        definitions=tuple(parse_config(config, namespace.name, timedelta())),
        ours=Release(release.name, namespace.name, history()),
    )
    admin = namespace.cluster.write_kubeconfig(tmp_path / "admin")

    def after(words):
        paste([line_with(words, takeover).removesuffix(" --wait")], tmp_path, helm=version, KUBECONFIG=admin)
        return [value_at(values, "issuer.definitions") for values in history()]

    handing_back, earlier = after("handBack")
    assert (handing_back["team.tls"], earlier) == (definitions["team.tls"] | {"handBack": True}, definitions)
    assert after("--reset-then-reuse-values")[0] == {"other": definitions["other"]}
