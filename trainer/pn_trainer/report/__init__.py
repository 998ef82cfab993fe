"""One self-contained HTML page about a bundle."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from pn_core.bundles.bundle import Bundle
from pn_core.formats.slots.bundle import SlotsBundle
from pn_trainer.pipeline.record import RECORD, Record
from pn_trainer.report import charts
from pn_trainer.report.summary import figures, label_figures


def render(bundle: Bundle) -> str:
    assert isinstance(bundle, SlotsBundle)
    manifest, record = bundle.manifest, Record.model_validate_json(bundle.files[RECORD])
    assert manifest.audit is not None
    currency = bundle.auction.currency
    pages = Environment(
        loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined
    )
    return pages.get_template("page.html").render(
        bundle=bundle,
        manifest=manifest,
        figures=figures(manifest),
        labels=label_figures(manifest),
        description=record.description,
        revenue_chart=charts.revenue(manifest.audit, currency),
        regret_chart=charts.regret(record, currency),
        allocation_chart=charts.allocations(bundle),
        calibration_chart=charts.calibration(record) if record.calibration else None,
        training_chart=charts.training(record, currency),
    )
