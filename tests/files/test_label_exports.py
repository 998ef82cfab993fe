import json
import zipfile
from datetime import datetime

import pytest

from pn_client.files.label_reader import LabelFile
from pn_client.label_grid import LabelGrid
from pn_common.columns import Choices
from pn_common.errors import InvalidInputError, NotFoundError
from preferencenet.v1 import labels_pb2 as pb
from tests.support.files import CASES

FAIR, UNFAIR = pb.ANSWER_FAIR, pb.ANSWER_UNFAIR
SHARES, ROW = "a_1_women,a_1_men,a_2_women,a_2_men", "0.7,0.7,0.3,0.3"


@pytest.fixture
def read(tmp_path):
    def read(text, *columns, ignore=(), labeller=""):
        path = tmp_path / "labels"
        if text is not None:
            path.write_text(text, encoding="utf-8")
        grid = LabelGrid.untrained(["women", "men"])
        choices = Choices.of_options(columns, ignore)
        return list(LabelFile(path, grid, choices=choices, labeller=labeller))

    return read


def said(labels):
    return sorted((label.labeller_id, label.answer) for label in labels)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (
            "worker-batch1 worker-batch2",
            [("W1", FAIR), ("W1", UNFAIR), ("W2", FAIR), ("W2", UNFAIR)],
        ),
        ("label-studio", [("1", FAIR), ("2", FAIR), ("3", FAIR)]),
        ("label-studio-disagree", [("1", FAIR), ("2", UNFAIR)]),
        ("mturk", [("W1", FAIR), ("W2", UNFAIR)]),
        ("qualtrics", [("p1", FAIR), ("p2", UNFAIR)]),
        ("forms-time", [("p1", FAIR)]),
    ],
)
def test_a_case_is_stored_once_and_its_labeller_can_be_deleted(site, names, expected):
    name = site.mechanism()
    for case in names.split() * 2:
        assert "Columns used:" in site.run("import", name, CASES / f"labels-{case}.csv")
    assert said(site.labels(name)) == expected
    site.run("delete", name, "--labeller", expected[0][0])
    assert said(site.labels(name)) == [each for each in expected if each[0] != expected[0][0]]


def test_anonymous_rows_are_pointed_out_and_a_labeller_keeps_them_apart(site, tmp_path):
    name, path = site.mechanism(), tmp_path / "labels.csv"
    path.write_text(f"{SHARES},answer\n{ROW},fair\n")
    assert "No labeller is named for 1 answer" in site.run("import", name, path)
    for person in ("p1", "p2"):
        assert "1 label stored" in site.run("import", name, path, "--labeller", person)
    site.run("delete", name, "--file", path, "--labeller", "p1")
    assert said(site.labels(name)) == [("", FAIR), ("p2", FAIR)]


def test_labels_can_come_before_the_mechanism_and_deleting_none_fails(site):
    path = CASES / "labels-mturk.csv"
    with pytest.raises(InvalidInputError, match="--slots"):
        site.run("import", "untrained", path)
    assert "2 labels stored" in site.run("import", "untrained", path, "--slots", "women, men")
    with pytest.raises(NotFoundError, match="Deleted 0 labels"):
        site.run("delete", "untrained", "--labeller", "W3")


@pytest.mark.parametrize("column", ["session", "create_time", "question_id"])
@pytest.mark.parametrize("id_", ["", "id"])
def test_rows_that_differ_in_any_column_are_different_labels(read, column, id_):
    rows = [f"{ROW},fair,2026-03-0{day},{'1' * bool(id_)}\n" for day in (1, 2)]
    header = f"{SHARES},answer,{column},{id_}\n"
    assert len({label.id for label in read(header + "".join(rows))}) == 2
    if column == "session" or not id_:
        assert len({read(header + row)[0].id for row in rows}) == 2


def test_ignoring_the_other_columns_gives_the_ids_of_release_0_3(read):
    (label,) = read(f"{SHARES},answer,notes\n{ROW},fair,x\n", ignore=["notes"])
    assert label.id == "642fa824f6c826a48759ee4c-1"


def test_a_column_that_may_name_the_labeller_is_asked_about(read):
    text = f"{SHARES},answer,Your name\n{ROW},fair,p1\n"
    with pytest.raises(InvalidInputError, match=r"'Your name' may say who.*--column labeller="):
        read(text)
    assert said(read(text, "labeller=Your name")) == [("p1", FAIR)]


def test_every_column_can_be_mapped(read):
    mapped = [f"{name}={place}" for place, name in enumerate(SHARES.split(","), start=1)]
    (label,) = read(f"{ROW},no,p1\n", *mapped, "answer=5", "labeller=6")
    assert (label.a.shares, label.answer, label.labeller_id) == ([0.7, 0.7, 0.3, 0.3], UNFAIR, "p1")


def test_mturk_leaves_out_rejected_work_and_approval_changes_no_id(read):
    inputs = SHARES.replace("a_", "Input.a_")
    text = (
        f"HITId,AssignmentId,WorkerId,AssignmentStatus,SubmitTime,{inputs},Answer.category.label,"
        "Approve,Reject\n"
        f"H,S1,W1,Submitted,Sun Mar 01 10:00:00 PST 2026,{ROW},Unfair\n"
        f"H,S2,W2,Rejected,Sun Mar 01 10:00:00 PST 2026,{ROW},Fair\n"
        f"H,S3,W3,Submitted,Sun Mar 01 10:00:00 PST 2026,{ROW},Fair,,Too quick\n"
    )
    (label,) = read(text)
    assert (said([label]), label.create_time.ToDatetime().hour) == ([("W1", UNFAIR)], 18)
    assert read(text.replace("W1,Submitted", "W1,Approved"))[0].id == label.id


@pytest.mark.parametrize(
    "text",
    [
        f"annotation_id,annotator,{SHARES},choice,created_at\n1,1,{ROW},Fair,2026-03-0DAY",
        f"Response ID,{SHARES},answer,wave\n1,{ROW},fair,DAY",
    ],
)
def test_ids_that_start_again_in_another_export_drop_no_answer(read, text):
    assert len({read(text.replace("DAY", day))[0].id for day in "12"}) == 2


def test_a_tools_word_for_nobody_is_no_labeller(read):
    rows = f"anonymous,{ROW},fair\nNULL,{ROW},fair\n12.0,{ROW},fair\n"
    assert said(read(f"Email,{SHARES},answer\n{rows}")) == [("", FAIR), ("", FAIR), ("12", FAIR)]


def test_a_tasks_own_answer_and_labeller_are_not_taken_for_the_workers(read):
    own = "Input.labeller,Input.answer"
    text = f"AssignmentId,WorkerId,{own},{SHARES},Answer.choice\nS,W,example,fair,{ROW},unfair\n"
    assert said(read(text)) == [("W", UNFAIR)]
    data = dict(zip(SHARES.split(","), ROW.split(","), strict=True), labeller="x", answer="fair")
    result = [{"type": "relation"}, {"from_name": "choice", "value": {"choices": ["Unfair"]}}]
    task = {"data": data, "annotations": [{"id": 1, "completed_by": 7, "result": result}]}
    assert said(read(json.dumps([task]))) == [("7", UNFAIR)]
    text = f"annotation_id,annotator,labeller,answer,{SHARES},choice\n1,7,x,fair,{ROW},Unfair\n"
    with pytest.raises(InvalidInputError, match="pick one of: 'answer', 'choice'"):
        read(text)
    assert said(read(text, "answer=choice")) == [("7", UNFAIR)]


def test_an_empty_column_of_people_does_not_hide_a_filled_one(read):
    with pytest.raises(InvalidInputError, match="'Your Prolific ID' may say who"):
        read(f"Username,{SHARES},answer,Your Prolific ID\n,{ROW},fair,p1\n")


def test_surveymonkeys_second_header_row(read):
    text = f"Respondent ID,{SHARES},Is this fair?\n,,,,,Response\n118,{ROW},Yes\n"
    assert said(read(text)) == [("118", FAIR)]


def test_mturk_radio_buttons(read):
    text = f"WorkerId,{SHARES},Answer.unfair.on,Answer.fair.on\nW1,{ROW},true,false\n"
    assert said(read(text)) == [("W1", UNFAIR)]


@pytest.mark.parametrize(
    "answer",
    [
        [{"category": {"label": "Unfair"}, "sure": "yes"}],
        [{"fair": {"on": False}, "unfair": {"on": True}}],
        {"choices": ["Unfair"]},
    ],
)
def test_an_answer_that_a_form_gave_as_json(read, answer):
    cell = json.dumps(answer).replace('"', '""')
    assert said(read(f'WorkerId,{SHARES},Answer.taskAnswers\nW1,{ROW},"{cell}"\n')) == [
        ("W1", UNFAIR)
    ]


def test_a_status_column_leaves_out_rejected_work_but_its_numbers_are_not_codes(read):
    rows = f"P1,1,{ROW},fair\nP2,REJECTED,{ROW},junk\nP3,APPROVED,{ROW},NULL\n"
    assert said(read(f"Participant id,Status,{SHARES},Q1\n{rows}")) == [("P1", FAIR)]


def test_label_studios_choice_between_two_allocations(read):
    text = f"annotator,{SHARES},{SHARES.replace('a_', 'b_')},choice\n1,{ROW},{ROW},B\n"
    assert said(read(text)) == [("1", pb.ANSWER_B_FAIRER)]


def test_json_lines_and_a_spreadsheets_number_for_a_time(read):
    row = dict(zip(SHARES.split(","), ROW.split(","), strict=True))
    row |= {"labeller": "p1", "is_fair": 0, "create_time": 46095.5}
    labels = read(f"{json.dumps(row)}\n" * 2)
    assert said(labels) == [("p1", UNFAIR)] * 2
    assert labels[0].create_time.ToDatetime() == datetime(2026, 3, 14, 12)


def test_qualtrics_finds_the_question_and_leaves_out_previews(read):
    text = (
        f"Status,Finished,ResponseId,RecipientEmail,UserLanguage,Q1,Q2,{SHARES}\n"
        f"Response Type,Finished,Response ID,Recipient Email,Language,Go on?,Is it fair?,{SHARES}\n"
        f"Survey Preview,True,R_1,,EN,Yes,Yes,{ROW}\nIP Address,True,R_2,,EN,Yes,No,{ROW}\n"
    )
    assert said(read(text)) == [("R_2", UNFAIR)]
    with pytest.raises(InvalidInputError, match="--column answer=HEADER"):
        read(text.replace("it fair", "it unfair"))


def test_a_zipped_google_form(read, tmp_path):
    with zipfile.ZipFile(tmp_path / "labels", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(
            "Fairness.csv",
            f"Timestamp,Username,{SHARES},Is this split fair?\n"
            f"2026/03/15 2:05:09 PM GMT+5:30,p@example.com,{ROW},No\n",
        )
    (label,) = read(None)
    assert said([label]) == [("p@example.com", UNFAIR)]
    assert label.create_time.ToDatetime() == datetime(2026, 3, 15, 8, 35, 9)


def test_a_date_is_read_only_where_the_file_shows_which_number_is_the_day(read):
    text = (CASES / "labels-forms-time.csv").read_text()
    assert read(text)[0].create_time.ToDatetime() == datetime(2026, 3, 15, 14, 5, 9)
    unsure = text.replace("3/15", "3/4")
    assert not read(unsure)[0].HasField("create_time")
    assert read(unsure + text.splitlines()[1])[0].create_time.ToDatetime().month == 3
    with pytest.raises(InvalidInputError, match="line 2, column 'create_time'"):
        read(text.replace("3/15/2026", "soon"))


def test_label_studio_json(read):
    data = dict(zip(SHARES.split(","), [0.7, 0.7, 0.3, 0.3], strict=True))
    annotations = [
        {
            "id": 10 + person,
            "completed_by": person,
            "was_cancelled": person == 3,
            "result": [{"from_name": "choice", "value": {"choices": [word]}}],
        }
        for person, word in ((1, "Fair"), (2, "Unfair"), (3, "Fair"))
    ]
    full = read(json.dumps([{"id": 1, "data": data, "annotations": annotations}]))
    assert said(full) == [("1", FAIR), ("2", UNFAIR)]
    least = [data | {"id": 1, "annotation_id": 11, "annotator": 1, "choice": "Fair"}]
    assert read(json.dumps(least))[0].id == full[0].id
