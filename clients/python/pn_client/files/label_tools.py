"""What is particular to the exports of Label Studio, MTurk and Qualtrics."""

import csv
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pn_common.errors import InvalidInputError
from pn_common.tables import Row
from pn_common.text import fold, json_records

_NOT_ANSWERS = {"rejected", "surveypreview", "surveytest", "spam"}
_QUALTRICS_CODES = {"1", "2", "8", "9", "17"}
"""For previews, tests and spam, in an export of numeric values."""
_MAX_COLUMNS = 2000


def is_rejected(row: Row) -> bool:
    if status := row["status"]:
        is_code = status in _QUALTRICS_CODES and row["submission"].startswith("R_")
        if is_code or fold(status) in _NOT_ANSWERS:
            return True
    return bool(row["reject"]) or row["was_cancelled"].casefold() in ("true", "1")


def chosen_words(cell: str) -> list[str]:
    """The texts and ticked names in an answer that a form gave as JSON, like `{"fair": true}`."""
    try:
        return list(_chosen(json.loads(cell), []))
    except ValueError, RecursionError:
        return []


def _chosen(value: Any, names: list[str]) -> Iterator[str]:
    if isinstance(value, dict | list):
        for name, each in value.items() if isinstance(value, dict) else (("", x) for x in value):
            yield from _chosen(each, [*names, name])
    elif isinstance(value, str) or value is True:
        yield from names if value is True else [value]


def question_rows(first_rows: list[Row]) -> list[Row]:
    """Qualtrics and SurveyMonkey have a second header row, and Qualtrics usually a third."""
    for count, row in enumerate(first_rows, start=1):
        if any(cell.startswith('{"ImportId"') for cell in row.cells):
            return first_rows[:count]
    return [row for row in first_rows[:1] if _is_second_header(row)]


def _is_second_header(row: Row) -> bool:
    return fold(row["submission"]) == "responseid" or ("Response" in row.cells and not row[0])


def label_studio_table(path: Path, text: str) -> str:
    """A JSON or JSON-MIN export as its CSV export would be: one row for each annotation."""
    try:
        rows = [row for task in json_records(text) for row in _annotations(task)]
        header = list(dict.fromkeys(key for row in rows for key in row))
        if len(header) > _MAX_COLUMNS:
            raise ValueError(f"it has over {_MAX_COLUMNS:,} keys")
        table = io.StringIO()
        writer = csv.DictWriter(table, header)
        writer.writeheader()
        writer.writerows(rows)
        return table.getvalue().encode().decode()
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise InvalidInputError(f"{path} is not CSV or a Label Studio export: {error}") from None


def _annotations(task: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if "annotations" not in task:
        yield dict(task.items())
    for annotation in task.get("annotations", ()):
        person = annotation["completed_by"]
        yield {
            **{f"Input.{key}": value for key, value in task["data"].items()},
            **{
                result["from_name"]: " ".join(result["value"].get("choices", ()))
                for result in annotation["result"]
                if "value" in result
            },
            "annotation_id": annotation["id"],
            "annotator": person["id"] if isinstance(person, dict) else person,
            "created_at": annotation.get("created_at"),
            "was_cancelled": annotation.get("was_cancelled"),
        }
