"""A hold checks its facts: while it matters, nothing rests on a watch that may have died."""

import asyncio
from collections.abc import Callable, Hashable, Sequence, Set
from datetime import datetime, timedelta

from reloader.kube.view import View
from reloader.runtime.loop import SyncLoop

FASTEST = timedelta(seconds=1)
SLOWEST = timedelta(seconds=20)


class Recheck:
    """Lists afresh while there are `worries`: each second at first, then after a tenth of their age."""

    def __init__(
        self, views: Sequence[View], worries: Callable[[], Set[Hashable]], period: timedelta
    ) -> None:
        self.loop = SyncLoop(self._check, period)
        self._views = views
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
            await asyncio.gather(*(view.refresh() for view in self._views))
        return self._checked + pause
