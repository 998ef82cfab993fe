"""Changing which versions of a mechanism take traffic."""

from typing import NamedTuple

from pn_common.errors import BrokenBundleError, InvalidInputError, NotFoundError
from pn_core.bundles.bundle import Bundle
from pn_core.bundles.models import Models
from pn_core.bundles.promotion import objections


def promote(
    models: Models,
    name: str,
    version: str,
    *,
    force: bool = False,
    max_revenue_loss: float | None = None,
) -> None:
    """Make a version current. `force` overrides failed gates, but never a broken bundle."""
    bundle = models.open(name, version)
    with models.editing(name) as rollout:
        if not force and (causes := objections(models, bundle, max_revenue_loss)):
            raise refusal(bundle, causes)
        if rollout.history[-1:] != [version]:
            rollout.history.append(version)
        rollout.canary, rollout.canary_share = None, 0.0
        if rollout.shadow == version:
            rollout.shadow = None


def refusal(bundle: Bundle, causes: list[str]) -> InvalidInputError:
    return InvalidInputError(
        f"{bundle.name} {bundle.version} is not promoted: {'; '.join(causes)}. To serve it all "
        f"the same: pn-trainer promote {bundle.name} {bundle.version} --force"
    )


class Rollback(NamedTuple):
    """What a rollback did."""

    current: str
    changed: bool
    """False if there was no earlier version, so that only a canary was ended."""
    ended_canary: str | None
    skipped: list[str]
    """Why each of the versions in between was passed over."""


def rollback(models: Models, name: str) -> Rollback:
    """End any canary, and return to the latest of the earlier current versions that still loads."""
    _require_current(models, name)
    with models.editing(name) as rollout:
        *earlier, current = rollout.history
        canary, rollout.canary, rollout.canary_share = rollout.canary, None, 0.0
        skipped = []
        for place, version in reversed(list(enumerate(earlier))):
            if version == current:
                continue
            try:
                models.open(name, version)
            except (BrokenBundleError, NotFoundError) as error:
                skipped.append(str(error))
            else:
                rollout.history = earlier[: place + 1]
                return Rollback(version, True, canary, skipped)
        if canary:
            return Rollback(current, False, canary, skipped)
        causes = f" ({'; '.join(skipped)})" if skipped else ""
        raise InvalidInputError(
            f"{name} has no earlier promoted version to return to{causes}; see pn-trainer list"
        )


def set_canary(
    models: Models, name: str, version: str | None, share: float, *, force: bool = False
) -> None:
    """Give a version a share of the auctions, or with None give all to the current one."""
    if not 0 <= share <= 1:
        raise InvalidInputError(f"a share is a fraction from 0 to 1, not {share}")
    bundle = _beside_current(models, name, version)
    with models.editing(name) as rollout:
        if bundle and not force and (causes := objections(models, bundle)):
            raise InvalidInputError(
                f"{name} {version} takes no traffic: {'; '.join(causes)}. Add --force to serve it "
                "all the same"
            )
        rollout.canary, rollout.canary_share = version, share if version else 0.0


def set_shadow(models: Models, name: str, version: str | None) -> None:
    """Run a version in shadow, or with None stop. It bills nobody, so no gate applies."""
    _beside_current(models, name, version)
    with models.editing(name) as rollout:
        rollout.shadow = version


def _beside_current(models: Models, name: str, version: str | None) -> Bundle | None:
    """A whole version that is to run beside the current one."""
    if _require_current(models, name) == version:
        raise InvalidInputError(f"{version} is already the current version of {name}")
    return models.open(name, version) if version else None


def _require_current(models: Models, name: str) -> str:
    """The current version's name, even if its folder is gone."""
    return models.current(name) or models.resolve(name, None)
