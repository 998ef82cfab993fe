"""The report's charts, each as a data URL."""

import base64
import io
import warnings

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from pn_common.money import MICROS_PER_UNIT
from pn_core.formats.slots.bundle import SlotsBundle
from pn_core.formats.slots.manifest import SlotsAudit
from pn_core.formats.slots.outcome import infer
from pn_trainer.pipeline.record import Record

_OURS, _OTHERS = "#2166ac", "#a6adb5"
_GRID = 60


def _figure(height: float) -> Figure:
    return Figure((9, height), layout="constrained")


def _data_url(figure: Figure) -> str:
    svg = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # A slot's name may lack a glyph.
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def revenue(audit: SlotsAudit, currency: str) -> str:
    figure, earned = _figure(1.8), {**audit.baselines, "this mechanism": audit.revenue}
    axes = figure.subplots()
    bars = axes.barh(
        list(earned),
        [each.value for each in earned.values()],
        xerr=[2 * each.error for each in earned.values()],
        color=[_OTHERS] * len(audit.baselines) + [_OURS],
    )
    axes.bar_label(bars, fmt="{:,.4g}", padding=4)
    axes.set(xlabel=f"revenue for each auction ({currency}), ± 2 standard errors", xmargin=0.12)
    return _data_url(figure)


def regret(record: Record, currency: str) -> str:
    figure = _figure(2.4)
    axes = figure.subplots()
    axes.hist(record.regrets, 50, range=(0, max(record.regrets) or 1), color=_OURS, log=True)
    axes.set(xlabel=f"regret found in an auction ({currency})", ylabel="auctions")
    return _data_url(figure)


def allocations(bundle: SlotsBundle) -> str:
    """The first seat's shares and payment as two bids vary, with the others held fixed."""
    auction, conditions = bundle.auction, bundle.manifest.conditions
    seats, slots = auction.seats, len(auction.slots)
    low, high = np.array(conditions.low_micros), np.array(conditions.high_micros)
    other = (0, 1) if slots > 1 else (seats - 1, 0)
    ends = [(low[seat], high[seat]) for seat in (0, other[0])]
    across, up = np.meshgrid(*(np.linspace(*each, _GRID) for each in ends))
    bids = np.tile((low + 0.4 * (high - low))[:, None], (_GRID**2, 1, slots))
    bids[:, other[0], other[1]] = up.ravel()
    bids[:, 0, 0] = across.ravel()
    outcome = infer(bundle.seated, bids, np.zeros((_GRID**2, slots)))

    panels = {
        f"share of {slot}": outcome.allocation[:, 0, j] for j, slot in enumerate(auction.slots[:2])
    }
    panels[f"payment ({auction.currency})"] = outcome.payments[:, 0] / MICROS_PER_UNIT
    figure = _figure(2.9)
    left, right, bottom, top = (float(end) / MICROS_PER_UNIT for each in ends for end in each)
    up_label = f"bid on {auction.slots[1]}" if slots > 1 else "the last seat's bid"
    for axes, (title, heat) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        image = axes.imshow(
            heat.reshape(_GRID, _GRID),
            origin="lower",
            extent=(left, right, bottom, top),
            aspect="auto",
            cmap="Blues",
            vmin=0,
            vmax=1 if title.startswith("share") else None,
        )
        figure.colorbar(image)
        # A slot's name is text, whatever dollar signs it has.
        axes.set_title(title, parse_math=False)
        axes.set_xlabel(f"bid on {auction.slots[0]}", parse_math=False)
        axes.set_ylabel(up_label, parse_math=False)
    return _data_url(figure)


def calibration(record: Record) -> str:
    figure, most = _figure(3), max(each.votes for each in record.calibration)
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color=_OTHERS)
    axes.scatter(
        [each.predicted for each in record.calibration],
        [each.observed for each in record.calibration],
        [15 + 300 * each.votes / most for each in record.calibration],
        color=_OURS,
        zorder=2,
    )
    axes.set(xlabel='predicted share of votes for "fair" or "A is fairer"', ylabel="actual share")
    return _data_url(figure)


def training(record: Record, currency: str) -> str:
    figure, stages = _figure(2.4), record.stages
    curves = {
        f"revenue ({currency})": [stage.revenue for stage in stages],
        f"regret ({currency})": [stage.regret for stage in stages],
        "safely within the preference": [stage.pca for stage in stages],
    }
    for axes, (title, curve) in zip(figure.subplots(1, 3), curves.items(), strict=True):
        axes.plot(range(1, len(stages) + 1), curve, marker="o", color=_OURS)
        axes.set(title=title, xlabel="stage")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _data_url(figure)
