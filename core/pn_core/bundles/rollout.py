"""Changing which versions of a mechanism take traffic."""

from pn_common.errors import InvalidInputError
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


def rollback(models: Models, name: str) -> str:
    """Return to the version that was current before this one, and give its name."""
    models.resolve(name, None)
    with models.editing(name) as rollout:
        if len(rollout.history) < 2:
            raise InvalidInputError(
                f"{name} has no earlier promoted version to return to; see pn-trainer list"
            )
        rollout.history.pop()
        rollout.canary, rollout.canary_share = None, 0.0
        return models.open(name, rollout.history[-1]).version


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
    if models.resolve(name, None) == version:
        raise InvalidInputError(f"{version} is already the current version of {name}")
    return models.open(name, version) if version else None
