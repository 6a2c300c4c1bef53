"""While a stale fact could fail admissions, nothing rests on a watch that may have died."""

from collections.abc import Callable, Hashable, Set
from datetime import datetime, timedelta

from reloader.runtime.loop import SyncLoop
from reloader.tasks import Job

FASTEST = timedelta(seconds=1)
SLOWEST = timedelta(seconds=20)


class Recheck:
    """Looks afresh while there are `worries`: each second at first, then after a tenth of their age."""

    def __init__(self, look_afresh: Job, worries: Callable[[], Set[Hashable]], period: timedelta) -> None:
        self.loop = SyncLoop(self._check, period)
        self._look_afresh = look_afresh
        self._worries = worries
        self._since: dict[Hashable, datetime] = {}
        self._checked: datetime | None = None

    async def _check(self, now: datetime) -> datetime | None:
        self._since = {worry: self._since.get(worry, now) for worry in self._worries()}
        if not self._since:
            return None
        pause = min(max((now - max(self._since.values())) / 10, FASTEST), SLOWEST)
        if self._checked is None or not self._checked <= now < self._checked + pause:
            self._checked = now
            await self._look_afresh()
        return self._checked + pause
