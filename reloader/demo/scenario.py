"""What the demo shows, step by step."""

import time
from datetime import UTC, datetime, timedelta

from reloader.demo.stage import HOST, Stage
from reloader.errors import Reason
from reloader.pki.issue import new_ca, serving_pair, subject_name
from reloader.pki.keys import KeyType, generate_key
from reloader.pki.pair import KEY, Pair

_LIFETIME = timedelta(days=1)
_REQUESTS_PER_STEP = 60


async def run() -> int:
    """Returns the exit status."""
    narrator = _Narrator()
    print("The API server is simulated. The sidecar, the webhook and every TLS handshake are real.")
    stage = await _rotate_leaves(narrator)
    print(f"\n{stage.requests} requests, {stage.failures} failed")
    return 1 if stage.failures else 0


async def _rotate_leaves(narrator: "_Narrator") -> Stage:
    narrator.heading("Rotate the leaf under load, and offer a broken Secret")
    stage, ca = Stage(narrator.show), _ca("first")
    await stage.write_ca_bundle([ca])
    await stage.write_secret(_leaf(ca).files)
    async with stage.running():
        for kind in (KeyType.RSA_2048, KeyType.ECDSA_P256, None, KeyType.ECDSA_P384):
            await stage.admit(_REQUESTS_PER_STEP)
            if kind is None:
                narrator.show("demo", "writes a Secret whose key belongs to another certificate")
                await stage.write_secret({**_leaf(ca).files, KEY: _leaf(ca).files[KEY]})
                await stage.until_logged(Reason.KEY_MISMATCH)
            else:
                narrator.show("demo", f"writes a Secret with a new {kind} leaf")
                await stage.write_secret((pair := _leaf(ca, kind)).files)
                await stage.until_served(pair)
        await stage.admit(_REQUESTS_PER_STEP)
    return stage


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
