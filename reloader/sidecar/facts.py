"""What the sidecar knows when it decides for one directory."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from reloader.sidecar.candidates import Candidate
from reloader.sidecar.wording import VARIABLES, Wording
from reloader.trust.bundle import Bundle


@dataclass(frozen=True)
class Facts:
    #: None until they have first been listed.
    secrets: Sequence[Candidate] | None
    published: Candidate | None = None
    #: `Decision.remembered`, from the decision before.
    remembered: Sequence[Candidate] = ()
    hostnames: Sequence[str] = ()
    #: The entries of the objects in `RELOADER_TRUST`. With the gate off there are none.
    bundles: Sequence[Bundle] = ()
    #: The objects that the API server has yet to say anything about.
    unanswered: Sequence[str] = ()
    #: How far the clock of the caBundles' API server may be behind ours.
    skew: timedelta = timedelta(0)
    wording: Wording = VARIABLES
