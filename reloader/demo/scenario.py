"""Run the demo's scenes in order, and narrate them."""

import time
from datetime import UTC, datetime, timedelta

from reloader.demo.audit import audit_scene
from reloader.demo.simulation import HOST, Simulation
from reloader.errors import Reason
from reloader.pki.issue import new_ca, serving_pair, subject_name
from reloader.pki.keys import KeyType, generate_key
from reloader.pki.pair import KEY, Pair

_LIFETIME = timedelta(days=1)
_REQUESTS_PER_STEP = 40


async def run() -> int:
    """Return the exit status."""
    narrator = _Narrator()
    print("The API server is simulated. The sidecar, the audit, the webhooks and each handshake are real.")
    leaves = await _rotate_leaves(narrator)
    ungated = await _change_ca(narrator, gate=False)
    gated = await _change_ca(narrator, gate=True)
    narrator.heading("Audit a cluster with three webhooks that others made")
    audited = await audit_scene()

    narrator.heading("Result")
    print(f"Leaf rotations:       {_count(leaves)}")
    print(f"CA change, gate off:  {_count(ungated)}, as expected; not counted below")
    print(f"CA change, gate on:   {_count(gated)}")
    print(f"\n{_count(leaves, gated)}")
    return 1 if leaves.failures or gated.failures or not audited else 0


async def _rotate_leaves(narrator: "_Narrator") -> Simulation:
    narrator.heading("Rotate the leaf under load, and offer a broken Secret")
    scene, ca = Simulation(narrator.show), _ca("first")
    await scene.write_ca_bundle([ca])
    await scene.write_secret(_leaf(ca).parts())
    async with scene.running():
        for kind in (KeyType.RSA_2048, KeyType.ECDSA_P256, None, KeyType.ECDSA_P384):
            await scene.admit(_REQUESTS_PER_STEP)
            if kind is None:
                narrator.show("demo", "writes a Secret whose key belongs to another certificate")
                await scene.write_secret(_leaf(ca).parts() | {KEY: _leaf(ca).key_pem})
                await scene.until_logged(Reason.KEY_MISMATCH)
            else:
                narrator.show("demo", f"writes a Secret with a new {kind} leaf")
                await scene.write_secret((pair := _leaf(ca, kind)).parts())
                await scene.until_served(pair)
        await scene.admit(_REQUESTS_PER_STEP)
    return scene


async def _change_ca(narrator: "_Narrator", *, gate: bool) -> Simulation:
    narrator.heading(f"Change the CA leaf first, as Gardener does; gate {'on' if gate else 'off'}")
    scene, old, new = Simulation(narrator.show), _ca("old"), _ca("new")
    await scene.write_ca_bundle([old])
    await scene.write_secret(_leaf(old).parts())
    async with scene.running(TRUST="auto" if gate else "none", SETTLE="500ms"):
        await scene.admit(_REQUESTS_PER_STEP)
        narrator.show("demo", "writes a Secret with a leaf from the new CA")
        await scene.write_secret((pair := _leaf(new)).parts())
        await (scene.until_logged(Reason.UNTRUSTED) if gate else scene.until_served(pair))
        await scene.admit(_REQUESTS_PER_STEP)
        narrator.show("demo", f"adds the new CA to the caBundle; so far {_count(scene)}")
        await scene.write_ca_bundle([new, old])
        if gate:
            await scene.until_served(pair)
        await scene.admit(_REQUESTS_PER_STEP)
    return scene


def _count(*scenes: Simulation) -> str:
    requests = sum(scene.requests for scene in scenes)
    return f"{requests} requests, {sum(scene.failures for scene in scenes)} failed"


def _ca(name: str) -> Pair:
    return new_ca(subject_name(f"{name} demo CA"), generate_key(), _LIFETIME, datetime.now(UTC))


def _leaf(ca: Pair, kind: KeyType = KeyType.ECDSA_P256) -> Pair:
    return serving_pair(ca, generate_key(kind), [HOST], _LIFETIME, datetime.now(UTC))


class _Narrator:
    def __init__(self) -> None:
        self._started = time.monotonic()

    def heading(self, text: str) -> None:
        print(f"\n== {text}", flush=True)

    def show(self, who: str, what: str) -> None:
        print(f"{time.monotonic() - self._started:5.1f}s  {who:<8} {what}", flush=True)
