"""What a row of the table of managers says."""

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
    """One webhook's program, as far as it was seen."""

    webhook: Webhook
    secret: Secret | None = None
    #: The pods behind the webhook's Service.
    pods: Sequence[Pod] = ()
    #: All the pods of that namespace, since a rotator may run apart from the server.
    neighbours: Sequence[Pod] = ()


class Reissue(Enum):
    """How a fix gets a new pair issued."""

    #: No test can run this manager, so its fix has no commands.
    IN_WORDS = auto()
    #: The server's own pods check the pair when they start.
    RESTART = auto()
    #: The manager never renews, so the fix makes the pair.
    NEW_PAIR = auto()
    RUN_ISSUER = auto()


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How a program's chart hands its certificate to our issuer. A test holds examples/charts to these."""

    #: The name of the chart, of its folder in examples/charts, and of the issuer's definition.
    name: str
    signer: str
    #: By its path, each value that the takeover sets, and the chart's default for it.
    values: Mapping[str, tuple[object, object]]
    settle: str | None = None
    keep_previous_ca: bool | None = None
    is_client: bool = False
    #: The value that sets `failurePolicy`, if `values` change its default from Ignore to Fail.
    policy_value: str | None = None
    #: Whether the chart renders the Secrets or the caBundles unless it has `values`.
    renders_certificates: bool = False
    #: Whether the issuer must have written its leaves before the chart is upgraded.
    is_issuer_first: bool = False
    #: Why the definition cannot be read off the running program.
    why_not_derived: str | None = None
    #: The way out in words, if an upgrade with the earlier values would not do.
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
    """Something that writes a webhook's certificate. In its texts, `{secret}` stands for the Secret."""

    #: As the report shows it. A program's row has the name of the row that it is derived from.
    name: str

    # Its marks.
    #: Its names in `managedFields`.
    writers: tuple[str, ...] = ()
    has_marked: Callable[[Secret], bool] = lambda secret: False
    #: The annotations that ask it to fill an object's caBundles.
    injectors: tuple[str, ...] = ()
    object_label: str | None = None
    #: Shell patterns for the names of a program's webhooks, which no release name changes.
    webhooks: tuple[str, ...] = ()

    # When it renews.
    renews: bool = True
    #: It is late once a chain has less than this left. None leaves that to the default rule.
    late: timedelta | None = None
    is_off: Callable[[Installation], bool] = lambda installation: False

    # How to make it issue again.
    reissue: Reissue = Reissue.IN_WORDS
    renew: str
    rename: str = "issue it with that name"
    inject: str
    #: Whether it fills a Secret that is empty, and does not create one that is missing.
    needs_empty_secret: bool = False

    # The ways in and out.
    #: What to do before our issuer starts.
    stop: str
    #: The kubectl commands that do so, in the Secret's namespace. They take the Secret and its callers.
    stop_commands: Callable[[Secret, Sequence[Webhook]], Iterable[tuple[str, ...]]] = lambda *_: ()
    #: What to do once our issuer has handed back. Empty if it was never stopped.
    resume: str
    #: Whether it copies the Secret's CAs to its own caBundles, and cannot be stopped from that.
    injects_itself: bool = False
    #: Whether it leaves a pair that it did not make in place for good, even when it is turned on again.
    keeps_foreign_pair: bool = False
    recipe: Recipe | None = None

    def runs(self, webhook: Webhook) -> bool:
        """Whether this is the program's row. A CRD or an APIService goes by the object's name."""
        return any(fnmatchcase(webhook.entry.name or webhook.reference.name, one) for one in self.webhooks)
