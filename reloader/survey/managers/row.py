"""The types of a row in the table of managers."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum, auto
from fnmatch import fnmatchcase

from reloader.survey.pods import Pod
from reloader.survey.secrets import Secret
from reloader.survey.webhooks import Webhook


@dataclass(frozen=True)
class Installation:
    """This is what was seen of one webhook's program."""

    webhook: Webhook
    secret: Secret | None = None
    pods: Sequence[Pod] = ()
    #: These are all the pods of the namespace, since a rotator may run apart from the server.
    neighbours: Sequence[Pod] = ()


class Reissue(Enum):
    """These are the ways in which a fix gets a new pair issued."""

    #: No test can run this manager, so its fix has no commands.
    IN_WORDS = auto()
    #: The server's own pods check the pair when they start.
    RESTART = auto()
    #: The manager never renews, so the fix makes the pair.
    NEW_PAIR = auto()
    RUN_ISSUER = auto()


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A recipe hands a chart's certificate to our issuer. A test holds examples/charts to the recipes."""

    #: The chart, its folder in examples/charts and the issuer's definition all have this name.
    name: str
    signer: str
    #: For each path, this has the value that the takeover sets, and then the chart's default.
    values: Mapping[str, tuple[object, object]]
    settle: str | None = None
    keep_previous_ca: bool | None = None
    is_client: bool = False
    #: If `values` change the default `failurePolicy` from Ignore to Fail, this value sets it.
    policy_value: str | None = None
    #: Whether the chart renders the Secrets or the caBundles unless it has `values`.
    renders_certificates: bool = False
    #: Whether the issuer must have written its leaves before the chart is upgraded.
    is_issuer_first: bool = False
    #: If the definition cannot be derived from the running program, this says why.
    why_not_derived: str | None = None
    #: If an upgrade with the earlier values would not undo the takeover, this says what does.
    undo_by_hand: str | None = None

    @property
    def folder(self) -> str:
        return f"examples/charts/{self.name}"

    def fits_chart_of(self, webhook: Webhook) -> bool:
        """Return False if the webhook's labels name another chart, whose values would differ."""
        chart = webhook.labels.get("helm.sh/chart") or webhook.labels.get("chart") or self.name
        return re.fullmatch(rf"{self.name}(-v?\d.*)?", chart) is not None


@dataclass(frozen=True, kw_only=True, eq=False)
class Manager:
    """A manager writes a webhook's certificate. In its texts, `{secret}` stands for the Secret."""

    #: The report shows this name. A program's row has the name of the row that it is derived from.
    name: str

    # These fields identify it.
    #: It has these names in `managedFields`.
    writers: tuple[str, ...] = ()
    matches_secret: Callable[[Secret], bool] = lambda secret: False
    #: These annotations ask it to fill an object's caBundles.
    injectors: tuple[str, ...] = ()
    object_label: str | None = None
    #: These shell patterns match the names of a program's webhooks, whatever its release is called.
    webhooks: tuple[str, ...] = ()

    # These fields say when it renews.
    renews: bool = True
    #: It is late once a chain has less than this left. None leaves that to the default rule.
    late: timedelta | None = None
    is_off: Callable[[Installation], bool] = lambda installation: False

    # These fields say how to make it issue again.
    reissue: Reissue = Reissue.IN_WORDS
    renew: str
    rename: str = "issue it with that name"
    inject: str
    #: Whether it fills a Secret that is empty, and does not create one that is missing.
    needs_empty_secret: bool = False

    # These fields are for a takeover and its undoing.
    #: This is what to do before our issuer starts.
    stop: str
    #: These kubectl commands do that, in the Secret's namespace. They take the Secret and its callers.
    stop_commands: Callable[[Secret, Sequence[Webhook]], Iterable[tuple[str, ...]]] = lambda *_: ()
    #: This is what to do once our issuer has handed back. It is empty if the manager was never stopped.
    resume: str
    #: Whether it copies the Secret's CAs to its own caBundles, and cannot be stopped from that.
    injects_itself: bool = False
    #: Whether it leaves a pair that it did not make in place for good, even when it is turned on again.
    keeps_foreign_pair: bool = False
    recipe: Recipe | None = None

    def runs(self, webhook: Webhook) -> bool:
        """Whether this is the program's row. A CRD or an APIService goes by the object's name."""
        return any(fnmatchcase(webhook.entry.name or webhook.reference.name, one) for one in self.webhooks)
