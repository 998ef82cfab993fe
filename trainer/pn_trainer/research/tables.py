"""Results as tables: Markdown to read, CSV to compute with."""

import csv
from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from pn_trainer.research.trials import TrialResult

Row = dict[str, str | float | None]


def measured(result: TrialResult) -> Row:
    """Money is in units of the currency. PCA is by the simulated rule where there is one."""
    audit, regret = result.audit, result.audit.regret
    pca = audit.rule_pca or audit.scorer_pca
    return {
        "revenue": audit.revenue.value,
        "revenue_error": audit.revenue.error,
        "regret": regret.mean.value,
        "regret_error": regret.mean.error,
        "regret_in_range": regret.in_range.value if regret.in_range else None,
        # Rounded down, so that 100 means every auction.
        "pca": int(10_000 * pca.value + 1e-6) / 100 if pca else None,
        "share_sold": audit.share_sold.value,
        "seconds": result.seconds and round(result.seconds),
        "gates": "failed" if result.failures else "passed",
        "version": result.version,
    }


def markdown(rows: Sequence[Row], columns: Sequence[str]) -> str:
    """Without the columns that are empty in every row."""
    used = [name for name in columns if any(row.get(name) not in (None, "") for row in rows)]
    cells = [[row.get(name) for name in used] for row in rows]
    return tabulate(cells, [name.replace("_", " ") for name in used], "github", floatfmt=".4g")


def write_csv(path: Path, rows: Sequence[Row]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows(rows)
