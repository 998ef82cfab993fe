"""The bundles that this worker serves, kept in step with the models folder."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from weakref import WeakValueDictionary

from pn_common.errors import BrokenBundleError, NotFoundError, PreferenceNetError, nearest
from pn_core.bundles.bundle import Bundle
from pn_core.bundles.models import Models, Rollout
from pn_core.seeds import traffic_point

_log = logging.getLogger(__name__)
_RECENT_BUNDLES = 16
"""Kept in memory beside those that serve: versions that were pinned, or asked about."""
_FIRST_RETRY_S, _LAST_RETRY_S = 1.0, 30.0
"""The wait before a bundle that did not load is tried again. It doubles from one to the other."""


@dataclass(frozen=True, slots=True)
class Route:
    """The versions of one mechanism that take traffic."""

    current: Bundle
    canary: Bundle | None = None
    canary_share: float = 0.0
    shadow: Bundle | None = None
    pinnable: frozenset[str] = frozenset()

    def choose(self, seed: int) -> Bundle:
        if self.canary and traffic_point(seed) < self.canary_share:
            return self.canary
        return self.current


@dataclass(frozen=True)
class _Failure:
    """A bundle that did not load."""

    complaint: str
    files: object
    """Their names, sizes and times."""
    wait_s: float
    retry_at_s: float


class Registry:
    """Methods that read the folder block, so they belong on a thread. `routes` never blocks."""

    def __init__(self, models: Models, on_failure: Callable[[str], object] = lambda _: None):
        self.changes = 0
        """How many refreshes have found something new."""
        self.routes: Mapping[str, Route] = {}
        """Replaced whole and never changed, so one reading of it is consistent."""
        self._models = models
        self._on_failure = on_failure
        self._loading = threading.Lock()
        self._loaded: WeakValueDictionary[tuple[str, str], Bundle] = WeakValueDictionary()
        self._recent: OrderedDict[tuple[str, str], Bundle] = OrderedDict()
        self._broken: dict[tuple[str, str], _Failure] = {}
        self._complaints: dict[str, str] = {}
        self.refresh()

    def refresh(self) -> None:
        """Follow promotions and rollbacks. Whatever goes wrong, what is serving goes on."""
        routes, complaints = dict(self.routes), dict(self._complaints)
        for name in sorted({*self._models.folder_names(), *routes}):
            problems: list[str] = []
            try:
                route = self._route(name, self._models.rollout(name), problems)
            except (PreferenceNetError, OSError) as error:
                route = None
                problems.append(str(error))
            complaint = "; ".join(problems)
            if complaint and complaint != self._complaints.get(name):
                _log.error("not loaded", extra={"mechanism": name, "cause": complaint})
                self._on_failure(name)
            self._complaints[name] = complaint
            if route and route != routes.get(name):
                routes[name] = route
                _log.info("serving", extra={"mechanism": name, **_versions(route)})
        self.changes += (routes, self._complaints) != (self.routes, complaints)
        self.routes = routes

    def current(self, name: str) -> Bundle:
        if route := self.routes.get(name):
            return route.current
        raise self.not_served(name)

    def not_served(self, name: str) -> NotFoundError:
        """Why a name has no route."""
        if self._complaints.get(name):
            return NotFoundError(f"{name} has no version that loads; see the server's log")
        if name in self._complaints:
            return NotFoundError(f"{name} has no current version; see pn-trainer list and promote")
        if not self.routes:
            return NotFoundError(f"no mechanism {name[:80]!r}: none has been trained and promoted")
        hint = nearest(name[:80], self.routes)
        return NotFoundError(f"no mechanism {name[:80]!r}; the nearest served one is {hint!r}")

    def newest(self, name: str) -> Bundle:
        """The newest whole bundle, promoted or not."""
        for version in reversed(self._models.versions(name)):
            with suppress(BrokenBundleError, NotFoundError):
                return self.stored(name, version)
        return self.current(name)

    def in_service(self, name: str, version: str) -> Bundle | None:
        """A pinned version, if that can be settled without reading the folder."""
        route = self.routes.get(name)
        return self._loaded.get((name, version)) if route and version in route.pinnable else None

    def pinned(self, name: str, version: str) -> Bundle:
        """A version that a caller asked for. A caller cannot put one into service."""
        if version in self._models.rollout(name).pinnable:
            return self.stored(name, version)
        if version not in self._models.versions(name):
            self._models.folder(name, version)
            raise NotFoundError(f"{name} has no version {version}; see pn-trainer list")
        raise PreferenceNetError(
            f"{name} {version} cannot be pinned, because it was rolled back or never promoted; "
            "see pn-trainer promote and canary"
        )

    def stored(self, name: str, version: str) -> Bundle:
        """Any version in the folder. It stays in memory for the next caller."""
        bundle = self._shared(name, version)
        self._recent[name, version] = bundle
        if len(self._recent) > _RECENT_BUNDLES:
            self._recent.popitem(last=False)
        return bundle

    def _shared(self, name: str, version: str) -> Bundle:
        """The one copy in memory of a version, which goes when its last user does."""
        key = name, version
        if bundle := self._loaded.get(key):
            return bundle
        with self._loading:
            bundle = self._loaded[key] = self._loaded.get(key) or self._load(name, version)
        return bundle

    def _route(self, name: str, rollout: Rollout, problems: list[str]) -> Route | None:
        def load(version: str | None) -> Bundle | None:
            try:
                return self._shared(name, version) if version else None
            except (BrokenBundleError, NotFoundError) as error:
                problems.append(str(error))
                return None

        if not rollout.history:
            if name in self.routes:
                problems.append("its current.json is gone; it serves on until a restart")
            return None
        current = next(filter(None, map(load, reversed(rollout.history))), None)
        if current is None:
            return None
        canary, shadow = load(rollout.canary), load(rollout.shadow)
        return Route(current, canary, rollout.canary_share, shadow, rollout.pinnable)

    def _load(self, name: str, version: str) -> Bundle:
        """A bundle that did not load is tried again once its files change, as when a copy ends.

        It is also tried now and then, because the fault may have been the disk's or the network's.
        """
        try:
            files = self._models.folder(name, version).iterdir()
            state = {(path.name, (at := path.stat()).st_size, at.st_ctime_ns) for path in files}
        except OSError:
            raise NotFoundError(f"{name} has no version {version}; see pn-trainer list") from None
        last = self._broken.get((name, version))
        if last and last.files != state:
            last = None
        if last and monotonic() < last.retry_at_s:
            raise BrokenBundleError(last.complaint)
        try:
            bundle = self._models.open(name, version)
        except BrokenBundleError as error:
            wait_s = min(2 * last.wait_s, _LAST_RETRY_S) if last else _FIRST_RETRY_S
            self._broken[name, version] = _Failure(str(error), state, wait_s, monotonic() + wait_s)
            raise
        self._broken.pop((name, version), None)
        return bundle


def _versions(route: Route) -> dict[str, object]:
    fields: dict[str, object] = {"version": route.current.version}
    if route.canary:
        fields |= {"canary": route.canary.version, "canary_share": route.canary_share}
    if route.shadow:
        fields["shadow"] = route.shadow.version
    return fields
