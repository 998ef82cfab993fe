"""What is particular to the exports of Label Studio, MTurk and Qualtrics."""

import csv
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pn_common.errors import InvalidInputError
from pn_common.tables import Row
from pn_common.text import fold

_NOT_ANSWERS = {"rejected", "true", "surveypreview", "surveytest", "spam", "1", "2", "8", "9", "17"}
"""MTurk's status, Label Studio's `was_cancelled`, and Qualtrics's status in words or as a code."""
_MAX_COLUMNS = 2000


def is_rejected(row: Row) -> bool:
    return bool(row["reject"]) or fold(row["status"]) in _NOT_ANSWERS


def question_rows(first_rows: list[Row]) -> list[Row]:
    """Qualtrics puts the questions' text below the header, and usually their ids below that."""
    for count, row in enumerate(first_rows, start=1):
        if any(cell.startswith('{"ImportId"') for cell in row.cells):
            return first_rows[:count]
    return [row for row in first_rows[:1] if fold(row["submission"]) == "responseid"]


def label_studio_table(path: Path, text: str) -> str:
    """A JSON or JSON-MIN export as its CSV export would be: one row for each annotation."""
    try:
        rows = [row for task in json.loads(text) for row in _annotations(task)]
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
            **task["data"],
            **{
                result["from_name"]: " ".join(result["value"].get("choices", ()))
                for result in annotation["result"]
            },
            "annotation_id": annotation["id"],
            "annotator": person["id"] if isinstance(person, dict) else person,
            "created_at": annotation.get("created_at"),
            "was_cancelled": annotation.get("was_cancelled"),
        }
