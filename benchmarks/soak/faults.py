"""What befalls the rig. Each takes it, and is over when it returns, unless the product has to mend it."""

import signal
import time

from benchmarks.soak.rig import SECRET, SKEWS, Rig
from reloader.sidecar.known_bundles import GRACE
from tests.harness.certs import new_ca

#: Longer than the gate takes to believe that an object is gone.
REFUSED_SECONDS = GRACE.total_seconds() + 3


def kill_an_issuer(rig: Rig) -> None:
    index = rig.chance.randrange(len(rig.issuers))
    rig.issuers[index].kill()
    rig.issuers[index] = rig.new_issuer(rig.relays[index], rig.chance.choice(SKEWS))


def kill_a_sidecar(rig: Rig) -> None:
    """Its server goes on, and it starts again on the same directory."""
    sidecar = rig.chance.choice([each.sidecar for each in rig.replicas if each.sidecar])
    sidecar.kill()
    sidecar.start()


def replace_a_pod(rig: Rig) -> None:
    replica = rig.chance.choice(rig.replicas)
    replica.stop()
    replica.start(rig.chance.choice(SKEWS))


def freeze_a_process(rig: Rig) -> None:
    process = rig.chance.choice(
        [*rig.issuers, *(each.sidecar for each in rig.replicas if each.sidecar)]
    ).process
    process.send_signal(signal.SIGSTOP)
    time.sleep(rig.chance.uniform(1, 4))
    process.send_signal(signal.SIGCONT)


def stall_a_watch(rig: Rig) -> None:
    """Those of one kind to one API server stay open and go silent."""
    rig.chance.choice(rig.relays).stall(rig.chance.choice(["secrets", "validatingwebhookconfigurations"]))


def cut_the_watches(rig: Rig) -> None:
    rig.chance.choice(rig.relays).cut()


def take_all_rights(rig: Rig) -> None:
    """The replica holds a stranger's leaf when its account loses every right, and must go on holding it."""
    replica = rig.chance.choice(rig.replicas)
    with rig.holding_a_stranger(), rig.namespace.without_rights(replica.account):
        time.sleep(REFUSED_SECONDS)


def refuse_the_token(rig: Rig) -> None:
    """The same with a 401, as when its ServiceAccount has been made again."""
    replica = rig.chance.choice(rig.replicas)
    with rig.holding_a_stranger(), replica.with_a_bad_token():
        time.sleep(REFUSED_SECONDS)


def write_a_bad_secret(rig: Rig) -> None:
    stranger = new_ca("stranger").issue()
    spoiled = [
        stranger.files,
        {"tls.key": stranger.key_pem},
        {"tls.crt": b""},
        {"tls.crt": stranger.pem[:200]},
    ]
    rig.site.patch_files(SECRET, rig.chance.choice(spoiled))


#: These take long and hold the rotations up, so they are drawn less often.
FAULTS = [stall_a_watch, take_all_rights, refuse_the_token]
FAULTS += [kill_an_issuer, kill_a_sidecar, replace_a_pod, freeze_a_process, cut_the_watches] * 3
FAULTS += [write_a_bad_secret] * 6

#: For a hand-back, which leaves a stranger's leaf as it is, and in which no new pod gets a leaf of ours.
FAULTS_IN_A_HAND_BACK = [kill_an_issuer, kill_a_sidecar, freeze_a_process, cut_the_watches]
