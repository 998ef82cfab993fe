"""The bundles that this worker serves, kept in step with the models folder."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakValueDictionary

from pn_common.errors import BrokenBundleError, NotFoundError, PreferenceNetError, nearest
from pn_core.bundles.bundle import Bundle
from pn_core.bundles.models import Models, Rollout
from pn_core.seeds import traffic_point

_log = logging.getLogger(__name__)
_RECENT_BUNDLES = 16
"""Kept in memory beside those that serve: versions that were pinned, or asked about."""


@dataclass(frozen=True, slots=True)
class Route:
    """The versions of one mechanism that take traffic."""

    current: Bundle
    canary: Bundle | None = None
    canary_share: float = 0.0
    shadow: Bundle | None = None

    def choose(self, seed: int) -> Bundle:
        if self.canary and traffic_point(seed) < self.canary_share:
            return self.canary
        return self.current


class Registry:
    """Methods that read the folder block, so they belong on a thread. `routes` never blocks."""

    def __init__(self, models: Models, on_failure: Callable[[str], object] = lambda _: None):
        self.routes: Mapping[str, Route] = {}
        """Replaced whole and never changed, so one reading of it is consistent."""
        self._models = models
        self._on_failure = on_failure
        self._loading = threading.Lock()
        self._loaded: WeakValueDictionary[tuple[str, str], Bundle] = WeakValueDictionary()
        self._recent: OrderedDict[tuple[str, str], Bundle] = OrderedDict()
        self._broken: dict[tuple[str, str], tuple[object, str]] = {}
        self._complaints: dict[str, str] = {}
        self.refresh()

    def refresh(self) -> None:
        """Follow promotions and rollbacks. Whatever goes wrong, what is serving goes on."""
        routes = dict(self.routes)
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
        bundle = self._loaded.get((name, version))
        if bundle is None or not bundle.manifest.failures:
            return bundle
        route = self.routes.get(name)
        return bundle if route and bundle in (route.current, route.canary) else None

    def pinned(self, name: str, version: str) -> Bundle:
        """A version that a caller asked for. A caller cannot put a failed one into service."""
        bundle = self.stored(name, version)
        if bundle.manifest.failures:
            rollout = self._models.rollout(name)
            if version not in (*rollout.history, rollout.canary):
                raise PreferenceNetError(
                    f"{name} {version} failed its gates, so only pn-trainer promote --force "
                    "puts it into service"
                )
        return bundle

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
        return Route(current, load(rollout.canary), rollout.canary_share, load(rollout.shadow))

    def _load(self, name: str, version: str) -> Bundle:
        """A broken bundle is tried again only once its files change, as when a copy finishes."""
        try:
            files = self._models.folder(name, version).iterdir()
            state = {(path.name, (at := path.stat()).st_size, at.st_ctime_ns) for path in files}
        except OSError:
            raise NotFoundError(f"{name} has no version {version}; see pn-trainer list") from None
        tried, complaint = self._broken.pop((name, version), (None, ""))
        if tried != state:
            try:
                return self._models.open(name, version)
            except BrokenBundleError as error:
                complaint = str(error)
        self._broken[name, version] = state, complaint
        raise BrokenBundleError(complaint)


def _versions(route: Route) -> dict[str, object]:
    fields: dict[str, object] = {"version": route.current.version}
    if route.canary:
        fields |= {"canary": route.canary.version, "canary_share": route.canary_share}
    if route.shadow:
        fields["shadow"] = route.shadow.version
    return fields
