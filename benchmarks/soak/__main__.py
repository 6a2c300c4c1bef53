"""`python -m benchmarks.soak`: admissions through CA changes, hand-backs and faults. Exits 1 if one fails."""

import argparse
import itertools
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.soak.faults import FAULTS, FAULTS_IN_A_HAND_BACK
from benchmarks.soak.rig import SETTLE, Rig
from tests.harness.cluster import Cluster
from tests.harness.controlplane import control_plane
from tests.harness.webhook import Load

REPORT_SECONDS = 30
#: The first hand-back comes after a third of the run at the latest.
SECONDS_BETWEEN_HAND_BACKS = 120
#: How long a hand-back or a takeover may take, with its faults.
PATIENCE_SECONDS = 180


class Soak:
    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.admissions: Counter[str] = Counter()
        self.faults: Counter[str] = Counter()
        #: The CAs whose leaves have been seen in service.
        self.signers: set[str] = set()
        self.loads: list[Load] = []
        self.worst_lag = 0.0
        #: Each is followed by a takeover.
        self.hand_backs = 0
        #: What the issuers did not finish in time.
        self.unfinished: str | None = None

    @property
    def failures(self) -> list[str]:
        return [failure for load in self.loads for failure in load.failures]

    def run(self, seconds: float) -> None:
        rig = self.rig
        # A denial comes from the webhook just as well, and does not wait for the lagging API server's etcd.
        callers = {"prompt": (rig.namespace.cluster, "allowed"), "lagging": (rig.lagging, "denied")}
        with ExitStack() as stack:
            for label, (server, name) in callers.items():
                for connection in (0, 1):
                    self.loads.append(
                        stack.enter_context(Load(self._caller(label, server, name, connection), pause=0.002))
                    )
            self.loads.append(stack.enter_context(Load(self._look, pause=0.4)))
            self.loads.append(stack.enter_context(Load(self._steer_lag, pause=0.15)))
            started = reported = time.monotonic()
            hand_back_at = started + min(seconds / 3, SECONDS_BETWEEN_HAND_BACKS)
            while (now := time.monotonic()) < started + seconds and not self.unfinished:
                self._suffer(FAULTS)
                if time.monotonic() >= hand_back_at:
                    self._hand_back_and_take_over()
                    hand_back_at = time.monotonic() + SECONDS_BETWEEN_HAND_BACKS
                if now - reported >= REPORT_SECONDS:
                    reported = now
                    print(f"{now - started:5.0f} s  {self}", flush=True)

    def _suffer(self, faults: list[Callable[[Rig], None]]) -> None:
        rig = self.rig
        time.sleep(rig.chance.uniform(1, 5))
        fault = rig.chance.choice(faults)
        self._record(fault.__name__)
        fault(rig)
        self.faults[fault.__name__.replace("_", " ")] += 1
        for each in [*rig.issuers, *(process for replica in rig.called for process in replica.processes)]:
            status = each.process.poll()
            assert status is None, f"a process ended with status {status}; see {each.log}"

    def _hand_back_and_take_over(self) -> None:
        rig = self.rig
        for what, hand_back, is_done in (
            ("the repair of the Secret", False, rig.is_taken_over),
            ("the hand-back", True, rig.is_handed_back),
            ("the takeover", False, rig.is_taken_over),
        ):
            rig.configure(hand_back=hand_back)
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not is_done():
                if time.monotonic() > deadline:
                    self.unfinished = self._record(f"FAILED: {what} took over {PATIENCE_SECONDS} s")
                    return
                self._suffer(FAULTS_IN_A_HAND_BACK)
            self._record(f"{what} is done")
        self.hand_backs += 1

    def _caller(self, label: str, server: Cluster, name: str, connection: int) -> Callable[[], str | None]:
        kind = f"{('kept', 'fresh')[connection]} connections, {label} API server"
        replicas = itertools.cycle(self.rig.called)

        def admit() -> str | None:
            with (replica := next(replicas)).picked() as is_ready:
                if not is_ready:
                    return None
                failure = self.rig.admit(server, replica.ports[connection], name)
            self.admissions[kind] += 1
            return failure and self._record(f"FAILED on {kind}: {failure}")

        return admit

    def _look(self) -> None:
        ours = self.rig.namespace.name
        self.signers.update(signer for each in self.rig.replicas if ours in (signer := each.signer() or ""))

    def _steer_lag(self) -> None:
        if (lag := self.rig.lag.steer()) > SETTLE:
            self._record(f"the lagging API server was {lag:.1f} s behind, which is over the settle time")
        self.worst_lag = max(self.worst_lag, lag)

    def _record(self, what: str) -> str:
        line = f"{datetime.now(UTC):%H:%M:%S.%f} {what}"
        with (self.rig.folder / "timeline.txt").open("a") as timeline:
            print(line, file=timeline)
        return line

    def __str__(self) -> str:
        return (
            f"{self.admissions.total():,} admissions, {len(self.failures)} failed, "
            f"{max(len(self.signers) - 1, 0)} CA changes, {self.faults.total()} faults, "
            f"{self.hand_backs} hand-backs and takeovers"
        )


def main() -> int:
    parser = argparse.ArgumentParser(prog="make soak ARGS=", description=__doc__)
    parser.add_argument("--minutes", type=float, default=15, help="how long to run (default: 15)")
    parser.add_argument("--seed", type=int, default=1, help="chooses the faults (default: 1)")
    arguments = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="soak-"))
    print(
        f"Soaking for {arguments.minutes:g} minutes with seed {arguments.seed}. The logs are in {folder}.",
        flush=True,
    )
    with ExitStack() as stack:
        soak = Soak(Rig(stack.enter_context(control_plane()), folder, stack, random.Random(arguments.seed)))
        soak.run(arguments.minutes * 60)
    for what, count in [*sorted(soak.admissions.items()), *sorted(soak.faults.items())]:
        print(f"{count:9,}  {what}")
    print(f"The lagging API server was up to {soak.worst_lag:.1f} s behind. The settle time is {SETTLE} s.")
    print(*soak.failures[:5], soak, sep="\n")
    if not (is_named := soak.rig.names_the_stuck_replica()):
        print("No issuer has named the replica that never reloads.")
    if soak.unfinished:
        print(soak.unfinished)
    if soak.failures or soak.unfinished or len(soak.signers) < 2 or not is_named:
        print(f"The soak has failed. Start with {folder}/timeline.txt.")
        return 1
    shutil.rmtree(folder)
    return 0


sys.exit(main())
