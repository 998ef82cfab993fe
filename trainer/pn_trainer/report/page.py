"""One self-contained HTML page about a bundle, from which a manager can decide on a rollout."""

from functools import singledispatch
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from pn_common.money import MICROS_PER_UNIT
from pn_core.bundles.bundle import Bundle
from pn_core.bundles.models import Models
from pn_core.formats.ranked.bundle import RankedBundle
from pn_core.formats.slots.bundle import SlotsBundle
from pn_trainer.report import charts, numbers
from pn_trainer.report.ranked_page import ranked_facts
from pn_trainer.report.service import in_service
from pn_trainer.report.slots_page import slots_facts
from pn_trainer.report.summary import label_figures
from pn_trainer.specs.reading import parse_spec


@singledispatch
def _facts(bundle: Bundle) -> dict[str, Any]:
    """What the template of the bundle's format needs."""
    raise NotImplementedError


_facts.register(SlotsBundle, slots_facts)
_facts.register(RankedBundle, ranked_facts)


def render(bundle: Bundle, models: Models) -> str:
    manifest, spec = bundle.manifest, parse_spec(bundle.manifest.spec)
    pages = Environment(
        loader=PackageLoader("pn_trainer.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "amount": numbers.amount,
        "amount_like": numbers.amount_like,
        "percent": numbers.percent,
        "change": numbers.change,
        "count": "{:,}".format,
        "micros": lambda micros: numbers.amount(micros / MICROS_PER_UNIT),
        "price": numbers.exact_amount,
    }
    return pages.get_template(f"{manifest.format}.html").render(
        _facts(bundle),
        bundle=bundle,
        manifest=manifest,
        audit=manifest.audit,
        spec=spec,
        currency=bundle.currency,
        log_name=spec.values.log and Path(spec.values.log).name,
        service=in_service(bundle, models),
        labels=label_figures(manifest),
        bars=charts.bars,
    )
