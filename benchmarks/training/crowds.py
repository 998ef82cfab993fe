"""Mechanisms trained for a few seats, on auctions with 2, 4 and 20 times as many bidders.

    python -m benchmarks.training.crowds [--family regretnet]

Nobody may be dropped, and a thorough search must find no regret. With a rule, PCA by that rule must
be 99 or more. Without one, revenue must be 99% of the simple auction's, with its reserves tuned
for that very number of bidders.
"""

import tempfile
from compression import zstd
from functools import partial
from pathlib import Path

import click
import msgspec
import torch

from benchmarks.training import runs
from pn_core.formats.slots.bundle import SlotsBundle
from pn_core.records import Request
from pn_trainer.evaluation.audit import AuditPlan, audit_traffic
from pn_trainer.evaluation.sample import sample_file
from pn_trainer.specs.slots import SlotsSpec
from pn_trainer.traffic.market import SimulatedMarket

TIMES = (2, 4, 20)
_PLAN = AuditPlan(searched=20, auctions=20_000, crowd_cells=10**9)


def _in_crowds(bundle: SlotsBundle, bidders: int) -> runs.Row:
    spec = SlotsSpec.model_validate(bundle.manifest.spec)
    market = SimulatedMarket(spec, torch.device("cpu"), (bidders, bidders))
    audit = audit_traffic(bundle, market, _PLAN, lambda part: None).audit
    requests = msgspec.json.Decoder(Request).decode_lines(zstd.decompress(sample_file(market)))
    dropped = sum(len(bundle.run_one(request).rejected_bids) for request in requests[:100])
    of_simple = audit.revenue.value / max(each.value for each in audit.baselines.values())
    row = {"dropped": dropped, "worst regret": audit.regret.worst, "% of simple": 100 * of_simple}
    good = of_simple >= 0.99
    if audit.rule_pca and audit.scorer_pca:
        row |= {"PCA": 100 * audit.rule_pca.value, "by the scorer": 100 * audit.scorer_pca.value}
        good = audit.rule_pca.value >= 0.99
    return row | {"met": good and not (dropped or audit.regret.worst or bundle.manifest.failures)}


def _trained(spec: runs.Row) -> runs.Row:
    with tempfile.TemporaryDirectory() as folder:
        bundle = runs.train(Path(folder), spec)
    torch.manual_seed(1)
    crowds = [times * bundle.auction.seats for times in TIMES]
    return {f"{bidders} bidders": _in_crowds(bundle, bidders) for bidders in crowds}


@click.command(help=__doc__)
@click.option("--family", default="truthful")
@runs.jobs_option
@runs.only_option
def main(family: str, jobs: int, only: str) -> None:
    cases = {}
    for size in [(3, 2, "additive"), (4, 3, "unit")]:
        for rule in (None, "tvf", "quota"):
            spec = runs.spec_of(*size, family=family, preference={"rule": rule} if rule else {})
            cases["{}x{} {}, ".format(*size) + (rule or "no rule")] = partial(_trained, spec)
    results = runs.measure(f"crowds-{family}", cases, jobs, only)
    runs.print_rows(
        {f"{name}, {size}": row for name, rows in results.items() for size, row in rows.items()}
    )


if __name__ == "__main__":
    main()
