"""What the sidecar knows when it decides for one directory."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta

from reloader.sidecar.candidates import Candidate
from reloader.sidecar.wording import VARIABLES, Wording
from reloader.trust.bundle import Bundle
from reloader.trust.chain import Chain


@dataclass(frozen=True)
class Auto:
    """The further facts of a gate that finds its callers."""

    settle: timedelta
    #: The Secrets for which no search has both begun and ended since their pair was first seen.
    unsearched: Collection[Candidate] = ()
    #: `Decision.proven`, from the decision before.
    proven: Collection[tuple[str, ...]] = ()


@dataclass(frozen=True)
class Facts:
    #: None until they have first been listed.
    secrets: Sequence[Candidate] | None
    published: Candidate | None = None
    #: `Decision.remembered`, from the decision before.
    remembered: Sequence[Candidate] = ()
    hostnames: Sequence[str] = ()
    #: The entries of the objects that the gate follows. With the gate off there are none.
    bundles: Sequence[Bundle] = ()
    #: The objects that the API server has yet to say anything about.
    unanswered: Sequence[str] = ()
    #: How far the clock of the caBundles' API server may be behind ours.
    skew: timedelta = timedelta(0)
    #: What is published in the sidecar's other directories.
    other_names: Sequence[Chain] = ()
    #: None if the gate is off, or was given its objects.
    auto: Auto | None = None
    wording: Wording = VARIABLES
