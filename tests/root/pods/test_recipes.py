"""Four recipes, each against a stand-in for one way of behaving: in, through two changes of CA, and out."""

import json
from contextlib import ExitStack, contextmanager

import pytest
import urllib3

from tests.harness.cluster import ROOT
from tests.harness.manual import snippets
from tests.harness.pods import address, names
from tests.harness.webhook import Load
from tests.root.pods.recipe_run import RecipeRun

pytestmark = pytest.mark.timeout(900)

_, HAND_BACK, WAIT_FOR_HAND_BACK = snippets(ROOT / "docs/takeover.md", "sh", under="Leaving")


@contextmanager
def no_failure(run, *attempts):
    with ExitStack() as stack:
        stack.enter_context(run.hurrying_the_kubelet())
        loads = [stack.enter_context(Load(each, pause=0.05)) for each in (run.admit, *attempts)]
        yield
        for load in loads:
            load.more(20)
    print(*(f"{len(load.failures)} of {load.count} failed" for load in loads))
    assert [failure for load in loads for failure in load.failures] == []


def through(run, change, *, follows=True):
    before = run.leaf()
    change()
    run.pods.until(lambda: run.leaf() != before, "a new leaf")
    if follows:
        run.wait_followed()


def move_and_rotate_twice(run, ours, restarted=None, **options):
    """In the second rotation, the issuer and a replica are restarted. Returns the new replica's name."""
    new_pods = []

    def rotate():
        run.annotate(run.signer, "webhook-cert-reloader/rotate", "orderly")

    def rotate_and_restart():
        rotate()
        run.pods.until(lambda: "staged.crt" in run.files(run.signer), "a staged CA")
        run.pods.kubectl("delete", "pod", *names(run.pods.of(ours.named("issuer"))), "--wait=false")
        new_pods.append(run.replace(restarted() if restarted else min(names(run.replicas))))

    for change in (ours.upgrade, rotate, rotate_and_restart):
        through(run, change, **options)
    return new_pods[0]


def ask_to_hand_back(run, ours):
    """With the flags of the manual's first step."""
    command = HAND_BACK.replace("gatekeeper", run.name)
    ours.helm("upgrade", ROOT / "helm", *command[command.index("--reuse-values") :].split())


def wait_handed_back(run):
    condition = WAIT_FOR_HAND_BACK.split()[-1].replace("'", "")
    run.pods.kubectl("wait", f"secret/{run.signer}", "--timeout=4m", condition)
    assert run.files() == run.found
    run.pods.until(lambda: run.ca_bundles() == {run.ca.pem}, "only their CA in the caBundles")


def status(run, ours):
    (pod,) = run.pods.rolled_out(ours.named("issuer"))
    (found,) = urllib3.request("GET", f"http://{address(pod)}:9444/status").json()["certificates"].values()
    return found


def test_a_rotator_that_is_turned_on_again(pods, release):
    run = RecipeRun(pods, "gatekeeper", settle="5s")
    run.install_theirs("mount", has_ca_key=True)
    ours = release(run.values)

    with no_failure(run):
        move_and_rotate_twice(run, ours)
        ask_to_hand_back(run, ours)
        wait_handed_back(run)
        run.annotate(run.secret, "rotator", "on")

    assert run.files() == run.found


def test_a_rotator_that_a_rollback_turns_on_unannounced(pods, release):
    run = RecipeRun(pods, "gatekeeper", settle="5s")
    run.install_theirs("mount", has_ca_key=True)
    ours = release(run.values)

    with no_failure(run):
        through(run, ours.upgrade)
        state = json.loads(run.files(run.signer)["state.json"]) | {
            "inheritedUntil": "2020-01-01T00:00:00+00:00"
        }
        pods.cluster.patch(
            f"{pods.namespace.path}/secrets/{run.signer}", {"stringData": {"state.json": json.dumps(state)}}
        )
        pods.until(lambda: run.ca.pem not in b"".join(run.ca_bundles()), "their CA to leave the caBundles")
        through(run, lambda: run.annotate(run.secret, "rotator", "on"), follows=False)
        pods.until(lambda: status(run, ours)["state"] == "failing", "the issuer to report the fight")
        run.wait_followed()

    assert run.files()["ca.key"] == run.ca.key_pem


def test_a_program_that_injects_from_its_own_secret_under_a_lease(pods, release):
    run = RecipeRun(pods, "knative-operator", settle="12s")
    run.install_theirs("api")
    ours = release(run.values)

    with no_failure(run):
        move_and_rotate_twice(run, ours, lambda: pods.cluster.get(run.lease)["spec"]["holderIdentity"])
        ask_to_hand_back(run, ours)
        wait_handed_back(run)


def test_peers_that_verify_each_other(pods, release):
    run = RecipeRun(pods, "keda", settle="12s")
    run.install_theirs("mount", has_ca_key=True)
    ours = release(run.values)

    with no_failure(run, run.call_peers):
        move_and_rotate_twice(run, ours)
        ask_to_hand_back(run, ours)
        wait_handed_back(run)


def test_a_server_that_reads_its_pair_once(pods, release):
    run = RecipeRun(pods, "kube-prometheus-stack", settle="5s")
    run.install_theirs("once")
    ours = release(run.values)

    def stale():
        return {each["replica"].partition("/")[2] for each in status(run, ours)["stale_replicas"]}

    with no_failure(run):
        on_our_leaf = move_and_rotate_twice(run, ours, follows=False)
        pods.until(lambda: stale() >= names(run.replicas) - {on_our_leaf}, "the issuer to name the stale pod")
        ask_to_hand_back(run, ours)
        pods.until(lambda: run.leaf() == run.found[run.keys[0]], "their leaf to be back")
        pods.until(lambda: on_our_leaf in stale(), "the issuer to name the pod that it waits for")
        assert run.phase() != "done"
        run.replace(on_our_leaf)
        wait_handed_back(run)
