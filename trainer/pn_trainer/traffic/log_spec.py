"""A first spec for a log, as TOML with comments on what a log cannot show."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tomlkit

from pn_common.text import quote
from pn_core.formats.ranked.settings import MAX_POSITIONS, MAX_SEGMENTS
from pn_trainer.traffic.log_columns import LogColumns
from pn_trainer.traffic.log_survey import Survey
from pn_trainer.traffic.log_table import BidLog

_PARITY = """
# Remove the # signs below to have each bidder's ads reach the segments in the audience's own mix.
# That usually costs some revenue; the report shows how much.
# [[goals]]
# name = "parity"
# kind = "parity"
# tolerance = 0.05
"""


def first_spec(name: str, path: str, columns: LogColumns, survey: Survey, log: BidLog) -> str:
    segments = _segments(log)
    auction = [f"slots = {_toml(survey.slots)}"] if survey.slots else _ranked(survey, log, segments)
    values = [f"log = {_toml(path)}"]
    if named := columns.model_dump(mode="json", exclude_defaults=True):
        values.append(f"columns = {_toml(named)}")
    if not survey.slots and not segments:
        values += [
            f"# For delivery goals, add segment = {_toml(title)} to columns, and list its values "
            "as auction.segments."
            for title in survey.audience[:1]
        ]
    lines = [f"name = {_toml(name)}", "", "[auction]", *auction]
    lines += [f"currency = {_toml(survey.currency)}", "", "[values]", *values, ""]
    return "\n".join(lines) + _PARITY * (len(segments) > 1)


def _ranked(survey: Survey, log: BidLog, segments: Sequence[str]) -> list[str]:
    count = int(np.clip(log.positions.max(), 1, MAX_POSITIONS))
    positions = {f"position{rank}": round(1 / rank, 3) for rank in range(1, count + 1)}
    lines = [
        "# The places on your page, best first, each with its share of attention. A log does not",
        "# show these, so put in your own, as in { top = 1.0, second = 0.7, third = 0.5 }.",
        f"positions = {_toml(positions if count > 1 else {'top': 1.0})}",
    ]
    if survey.attributes or survey.context:
        lines.append("# Reserve prices may depend on these, so each request should give them.")
    keys = {"attributes": survey.attributes, "context": survey.context, "segments": segments}
    lines += [f"{key} = {_toml(list(names))}" for key, names in keys.items() if names]
    lines += [
        f"# {quote(title)} is about the audience, so no reserve depends on it."
        for title in survey.audience
    ]
    return lines


def _segments(log: BidLog) -> list[str]:
    """The commonest, each in one spelling."""
    spelled: dict[str, str] = {}
    for code in np.argsort(-np.bincount(log.segment.codes), kind="stable"):
        spelled.setdefault(log.segment.names[code].casefold(), log.segment.names[code])
    return [name for name in spelled.values() if name][:MAX_SEGMENTS]


def _toml(value: Any) -> str:
    """A value on one line. The library escapes a user's text."""
    if not isinstance(value, dict):
        return str(tomlkit.item(value).as_string())
    pairs = (f"{tomlkit.key(key).as_string()} = {_toml(each)}" for key, each in value.items())
    return "{ " + ", ".join(pairs) + " }"
