"""What every printed fix promises, checked by pasting it into a broken cluster in every way that users do."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.audit.shell import SHELLS, printed, run, run_failing
from tests.harness.cluster import Refused
from tests.harness.waiting import until


@dataclass(kw_only=True)
class Fault:
    """A broken cluster."""

    site: object
    reference: str
    #: Of every object that a fix may touch.
    paths: list[str]
    #: Words that tell the expected script from any other.
    words: str
    is_mended: Callable[[], object]
    #: Whether all that worked before the fix still does.
    is_no_worse: Callable[[], object] = lambda: True
    variables: dict = field(default_factory=dict)
    #: Repairs it by other means than the fix.
    heal: Callable[[], object] | None = None
    #: The name in `managedFields` that the objects come back with.
    writer: str = "test"
    #: Brings the server back to how it began, once the objects are.
    reset_server: Callable[[], object] = lambda: None


def assert_does_no_harm(fault):
    site, folder = fault.site, fault.site.namespace.folder
    _, script = printed(site.without_metrics, folder, fault.reference)
    assert fault.words in "\n".join(script), "\n".join(script)
    broken = _state(fault)

    for shell in SHELLS:
        for unset in fault.variables:
            others = {name: value for name, value in fault.variables.items() if name != unset}
            for interactive in (True, False):
                assert unset in run(script, folder, shell, interactive, **others).stdout
                assert _state(fault) == broken and not _saved(folder)

    # The audit would say the same each time here, and takes most of the time.
    (folder / "report").write_text(re.search(r"fix-\w+|$", "\n".join(script))[0])
    options = {"REPLAY": folder / "report", **fault.variables}
    _, calls = run_failing(script, folder, None, **options)
    failures = [(call, "false") for call in calls]
    failures += [(call, "kill -INT 0") for call, program in calls.items() if program == "kubectl"]
    for shell in SHELLS:
        for call, failure in failures:
            _restore(fault, broken)
            done, _ = run_failing(script, folder, call, failure, shell=shell, **options)
            where = f"{shell}, {call}, {failure}:\n{done.stdout}"
            assert _policies(_state(fault)) <= _policies(broken), where
            until(fault.is_no_worse, where)

    for first, second in (SHELLS, SHELLS[::-1]):
        _restore(fault, broken)
        earlier = _saved(folder)
        done = run(script, folder, first, interactive=True, **fault.variables)
        until(fault.is_mended, done.stdout)
        mended, saved = _state(fault), _saved(folder)
        assert _policies(mended) <= _policies(broken) and earlier.items() <= saved.items()
        _assert_all_that_changed_is_saved(broken, mended, [saved[path] for path in saved.keys() - earlier])

        run(script, folder, second, interactive=True, **fault.variables)
        assert (_state(fault), _saved(folder)) == (mended, saved)

    if fault.heal:
        _restore(fault, broken)
        fault.heal()
        healed = _state(fault)
        for shell in SHELLS:
            assert "Nothing was changed" in run(script, folder, shell, **fault.variables).stdout
            assert _state(fault) == healed


def _state(fault):
    def content(item):
        kept = ("name", "namespace", "labels", "annotations")
        metadata = {key: value for key, value in item["metadata"].items() if key in kept}
        return {key: value for key, value in item.items() if key != "status"} | {"metadata": metadata}

    return {path: (item := fault.site.cluster.get(path)) and content(item) for path in fault.paths}


def _policies(state):
    webhooks = (webhook for item in state.values() if item for webhook in item.get("webhooks") or [])
    return {(webhook["name"], webhook["failurePolicy"]) for webhook in webhooks}


def _saved(folder):
    return {path: path.read_text() for path in folder.glob("reloader-saved.*/*.yaml")}


def _assert_all_that_changed_is_saved(before, after, files):
    """A workload's restart or its number of replicas replaces nothing."""
    for path, item in before.items():
        if item and item != after[path] and item["kind"] != "Deployment":
            lost = set(re.findall(r'"([\w+/=.-]+)"', json.dumps(item))) - set(
                re.findall(r'"([\w+/=.-]+)"', json.dumps(after[path]))
            )
            assert all(any(value in text for text in files) for value in lost), (path, lost)


def _restore(fault, state):
    """The webhooks go first and come back last, since they may refuse the rest."""
    cluster, now = fault.site.cluster, _state(fault)
    guards = [path for path in state if "webhookconfigurations" in path] if now != state else []
    for path in guards:
        if now[path]:
            cluster.delete(path)

    def put(path):
        present, wanted = cluster.get(path), state[path]
        try:
            if present and wanted:
                version = {"resourceVersion": present["metadata"]["resourceVersion"]}
                cluster.request("PUT", path, wanted | {"metadata": wanted["metadata"] | version})
            elif present or wanted:
                collection = f"{path.rpartition('/')[0]}?fieldManager={fault.writer}"
                cluster.post(collection, wanted) if wanted else cluster.delete(path)
        except Refused:
            return False
        return True

    for path in (path for path in state if path not in guards and now[path] != state[path]):
        until(lambda path=path: put(path), f"{path} to be restored")
    fault.reset_server()
    assert all(map(put, guards))
