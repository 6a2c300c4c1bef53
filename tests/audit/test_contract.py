"""Every kind of printed fix keeps the contract. A new kind fails here until it has a fault."""

import base64
import json
from contextlib import closing
from datetime import UTC, datetime

import pytest

from reloader.kube.resources import DEPLOYMENTS
from reloader.survey.fixes.script import Repair
from tests.audit.contract import Fault, assert_does_no_harm
from tests.audit.shell import printed, run
from tests.audit.workload import Workload
from tests.harness import certs
from tests.harness.certs import HOUR, b64
from tests.harness.cluster import MUTATING
from tests.harness.helm import render
from tests.harness.waiting import until

pytestmark = pytest.mark.timeout(600)

NOW, DAY = datetime.now(UTC), 24 * HOUR
ENDING, PAST = {"start": NOW - 360 * DAY, "end": NOW + DAY}, {"start": NOW - 9 * DAY, "end": NOW - DAY}
LONG = {"start": NOW - 400 * DAY, "end": NOW + 400 * DAY}
CA, OTHER = (certs.new_ca(name, **LONG) for name in ("ours", "other"))
#: These need real pods, and are in tests/root/pods/test_audit_fixes.py.
IN_PODS = {Repair.NARROWER_SELECTOR}
FAULTS = []


def fault(repair):
    return lambda make: FAULTS.append((repair, make)) or make


def on(web, words, *, worked=False, **fields):
    """If it worked, it must go on working: with the pair that it serves, and with the one in its Secret."""
    until(
        lambda: web.hook.call() != "it was not called" and (web.hook.call() is None) == worked, web.hook.call
    )

    def still_works():
        if web.works() and web.files():
            web.load()
        return web.works()

    def is_mended():
        return web.works() and audited(web.site, web.hook) <= {"covers_itself"}

    known = {"is_mended": is_mended} | ({"is_no_worse": still_works} if worked else {})
    return Fault(
        site=web.site,
        reference=web.hook.reference,
        paths=web.paths,
        words=words,
        reset_server=web.reset,
        **known | fields,
    )


def audited(site, hook):
    _, found = site.audit(hook.reference, kubeconfig=site.without_metrics)
    return {finding["reason"] for webhook in found for finding in webhook["findings"]}


def new_files(site):
    """Each file also holds a key, as when one file serves for all."""
    leaf, folder = OTHER.issue(site.host("web"), end=NOW + 90 * DAY), site.namespace.folder
    (folder / "the pair").write_bytes(leaf.pem + leaf.key_pem)
    (folder / "the ca").write_bytes(OTHER.key_pem + OTHER.pem)
    return {"CERT_FILE": folder / "the pair", "KEY_FILE": folder / "the pair", "CA_FILE": folder / "the ca"}


def ca_bundle(site, hook):
    return base64.b64decode(site.cluster.get(hook.path)["webhooks"][0]["clientConfig"]["caBundle"])


@fault(Repair.COPY_CA)
def a_wrong_ca_bundle(site, deploy):
    leaf = CA.issue(site.host("web"), **LONG)
    web = deploy(leaf, OTHER.pem, leaf.files | {"ca.crt": CA.pem})
    return on(web, '"caBundle"', heal=lambda: site.trust(web.hook, CA))


@fault(Repair.PAIR_FROM_FILES)
def an_ending_leaf_that_is_its_own_ca_bundle_and_has_a_second_caller(site, deploy):
    leaf = CA.issue(site.host("web"), **ENDING)
    web = deploy(leaf, leaf.pem, leaf.files | {"ca.crt": CA.pem})
    crd = site.crd(site.namespace.name, web.config | {"caBundle": b64(CA.pem)}).until(None)
    web.paths.append(crd.path)
    found = on(web, "CERT_FILE", worked=True, variables=new_files(site))
    for name in ("is_mended", "is_no_worse"):
        check = getattr(found, name)
        setattr(found, name, lambda check=check: check() and crd.call() is None and has_no_key(web))
    return found


def has_no_key(web):
    return b"PRIVATE" not in ca_bundle(web.site, web.hook) + web.files()["ca.crt"] + web.files()["tls.crt"]


@fault(Repair.NEW_PAIR)
def certgens_pair_that_has_expired_with_its_ca_behind_two_objects(site, deploy):
    old = certs.new_ca(**PAST)
    leaf = old.issue(site.host("web"), **PAST)
    web = deploy(leaf, old.pem, {"cert": leaf.pem, "key": leaf.key_pem, "ca": old.pem}, keys=("cert", "key"))
    rules = site.cluster.get(web.hook.path)["webhooks"][0]["rules"]
    web.paths.append(site.webhook("twin", web.config, MUTATING, rules=rules, objectSelector={}).path)
    return on(web, "openssl req")


@fault(Repair.NEW_PAIR)
def certgens_secret_that_was_deleted(site, deploy):
    web = deploy(CA.issue(site.host("web"), **LONG), b"", keys=("cert", "key"))
    patch = [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": b64(CA.pem)}]
    site.cluster.patch(f"{web.hook.path}?fieldManager=kube-webhook-certgen", patch)
    return on(web, "create secret generic tls --from-file=cert=", worked=True, writer="kube-webhook-certgen")


@fault(Repair.EMPTY_SECRET)
def gatekeepers_secret_that_was_deleted(site, deploy):
    web = deploy(CA.issue(site.host("web"), **LONG), CA.pem, rotates=True)
    rename = [{"op": "add", "path": "/webhooks/0/name", "value": f"{site.namespace.name}.gatekeeper.sh"}]
    site.cluster.patch(web.hook.path, rename)
    return on(web, "create secret generic tls --kube", worked=True)


@fault(Repair.RESTART)
def a_stale_replica(site, deploy):
    web = deploy(CA.issue(site.host("web"), **PAST), CA.pem, CA.issue(site.host("web"), **LONG).files)
    return on(web, "rollout restart", heal=web.load)


@fault(Repair.RUN_ISSUER)
def our_issuer_that_is_down_and_locked_out(site, deploy):
    namespace, folder = site.namespace, site.namespace.folder
    target = {"secret": "tls", "service": "web"}
    definition = {
        "signer": {"secret": "ca"},
        "inject": [f"validating/{namespace.name}-web"],
        "targets": [target],
    }
    manifests = render({"issuer": {"enabled": True, "definitions": {"web": definition}}})
    for kind, path in (
        ("ConfigMap", f"{namespace.path}/configmaps"),
        ("Deployment", DEPLOYMENTS.path(namespace.name)),
    ):
        manifests.one(kind)["metadata"]["namespace"] = namespace.name
        site.cluster.post(path, manifests.one(kind))
    web = deploy(CA.issue(), b"", failurePolicy="Ignore")
    (folder / "config").write_text(
        json.dumps({"certificates": [definition | {"targets": [target | {"lifetime": "5s"}]}]})
    )
    issued = run([f"reloader issue --once --config=config --kubeconfig={site.kubeconfig}"], folder)
    assert issued.returncode == 0, issued.stdout
    web.load()
    site.cluster.patch(web.hook.path, [{"op": "add", "path": "/webhooks/0/failurePolicy", "value": "Fail"}])
    web.hook.until("expired")
    web.begin_here()
    return on(web, "reloader issue --once", is_mended=web.works)


@fault(Repair.OTHER_NAMESPACE)
def a_wrong_namespace(site, deploy):
    name = site.namespace.name
    leaf = CA.issue(site.host(name), **LONG)
    web = deploy(leaf, CA.pem, leaf.files, name=name)
    site.cluster.patch(
        web.hook.path, [{"op": "add", "path": "/webhooks/0/clientConfig/service/namespace", "value": "old"}]
    )
    return on(web, f'"namespace":"{name}"')


@fault(Repair.OTHER_PORT)
def a_wrong_port(site, deploy):
    site.service("web", ports=[{"port": 8443}])
    hook = site.webhook("web", site.calls("web", 443, CA.pem))
    return without_server(site, hook, '"port":8443', lambda: audited(site, hook) == {"no_endpoints"})


@fault(Repair.SCALE_UP)
def no_replicas(site, deploy):
    web = deploy(CA.issue(), CA.pem, CA.issue().files, name="unused", failurePolicy="Ignore")
    site.cluster.delete(web.hook.path)
    site.cluster.delete(f"{site.namespace.path}/pods")
    site.cluster.patch(web.deployment, {"spec": {"replicas": 0}})
    site.service("web", selector={"app": "web"}, ports=[{"port": 443}])
    hook = site.webhook("scaled", site.calls("web", 443, CA.pem))
    found = without_server(
        site, hook, "--replicas=1", lambda: site.cluster.get(web.deployment)["spec"]["replicas"]
    )
    found.paths.append(web.deployment)
    return found


def without_server(site, hook, words, is_mended, **fields):
    return Fault(
        site=site, reference=hook.reference, paths=[hook.path], words=words, is_mended=is_mended, **fields
    )


def leftover(site, hook, words, is_mended):
    """Whenever the fix has changed the object, there is a copy of it."""
    name, folder = f"gone-{site.namespace.name}", site.namespace.folder

    def is_kept():
        copies = (path.read_text() for path in folder.glob("reloader-saved.*/*"))
        return any(name in text for text in (json.dumps(site.cluster.get(hook.path)), *copies))

    variables = {"UNINSTALLED": f"{site.namespace.name}/{name}"}
    return without_server(
        site,
        hook,
        words,
        is_mended,
        is_no_worse=is_kept,
        variables=variables,
        heal=lambda: site.service(name),
    )


def gone(site):
    return site.calls(f"gone-{site.namespace.name}", 443, CA.pem)


@fault(Repair.REMOVE_OBJECT)
def a_leftover_object(site, deploy):
    hook = site.webhook("web", gone(site))
    return leftover(site, hook, "kubectl delete", lambda: not site.cluster.get(hook.path))


@fault(Repair.REMOVE_WEBHOOK)
def a_leftover_beside_a_sound_webhook(site, deploy):
    hook, port = site.webhook("web", gone(site)), site.serve(CA.issue(**LONG))
    first = site.cluster.get(hook.path)["webhooks"][0]
    sound = {
        "name": f"sound.{first['name']}",
        "clientConfig": {"url": f"https://127.0.0.1:{port}", "caBundle": b64(CA.pem)},
    }
    site.cluster.patch(hook.path, [{"op": "add", "path": "/webhooks/-", "value": first | sound}])
    return leftover(site, hook, '"$patch":"delete"', lambda: hook.call() is None)


@fault(Repair.END_CONVERSION)
def a_leftover_conversion(site, deploy):
    hook = site.crd(site.namespace.name, gone(site))
    return leftover(site, hook, '"strategy":"None"', lambda: hook.call() is None)


@pytest.fixture
def deploy(site, stack):
    return lambda *arguments, **options: stack.enter_context(closing(Workload(site, *arguments, **options)))


def test_every_kind_of_fix_has_a_fault():
    """A trial changes nothing. test_fixes.py and test_evidence.py paste it."""
    assert {repair for repair, _ in FAULTS} | IN_PODS | {Repair.TRIAL} == set(Repair)


@pytest.mark.parametrize("make", [make for _, make in FAULTS], ids=lambda make: make.__name__)
def test_the_fix_does_no_harm(site, deploy, make):
    assert_does_no_harm(make(site, deploy))


@pytest.mark.parametrize(
    ("variable", "content"),
    [
        ("CA_FILE", lambda host: CA.pem),
        ("KEY_FILE", lambda host: CA.key_pem),
        ("CERT_FILE", lambda host: b"not PEM"),
        ("BOTH", lambda host: both(OTHER.issue("another.host"))),
        ("BOTH", lambda host: both(OTHER.issue(host, **PAST))),
        ("BOTH", lambda host: both(OTHER.issue(host, usages=[certs.CLIENT]))),
        ("BOTH", lambda host: both(certs.make(host, issuer=OTHER))),
    ],
    ids=[
        "another CA",
        "another key",
        "no PEM",
        "another host",
        "expired",
        "a client's",
        "a common name only",
    ],
)
def test_files_that_would_not_do_change_nothing(site, deploy, variable, content):
    leaf, folder = CA.issue(site.host("web"), **ENDING), site.namespace.folder
    web = deploy(leaf, CA.pem, leaf.files)
    (folder / "wrong").write_bytes(content(site.host("web")))
    wrong = dict.fromkeys(["CERT_FILE", "KEY_FILE"] if variable == "BOTH" else [variable], folder / "wrong")
    _, script = printed(site.kubeconfig, folder, web.hook.reference)

    done = run(script, folder, **new_files(site) | wrong)

    assert done.returncode != 0 and "Saving to" in done.stdout
    assert (web.files(), ca_bundle(site, web.hook)) == (leaf.files, CA.pem)


def both(leaf):
    return leaf.pem + leaf.key_pem
