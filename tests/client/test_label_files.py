import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pn_client.files.label_reader import LabelFile
from pn_client.label_grid import LabelGrid
from pn_common.errors import InvalidInputError
from preferencenet.v1 import labels_pb2 as pb
from preferencenet.v1.auction_pb2 import Mechanism
from tests.support.labelling import ROOT, SHARED_DATA, publish, verdict

HEADER = "a_1_1,a_1_2,a_2_1,a_2_2,answer\n"
FILE = HEADER + "0.6,0.25,0.4,0.125,fair\n0.9,0.1,0,0.5,unfair\n"
LABELS = [([0.6, 0.25, 0.4, 0.125], pb.ANSWER_FAIR), ([0.9, 0.1, 0, 0.5], pb.ANSWER_UNFAIR)]


@pytest.fixture
def read(tmp_path):
    def read(content, basis=None, slots=("women", "men"), bidder_ids=()):
        (tmp_path / "labels.csv").write_text(content, encoding="utf-8")
        mechanism = Mechanism(slots=slots, seats=2, bidder_ids=bidder_ids)
        return list(LabelFile(tmp_path / "labels.csv", LabelGrid.of(mechanism), basis))

    return read


@pytest.mark.parametrize(
    "content",
    [
        FILE,
        FILE.replace(",", ";").replace(".", ","),
        FILE.replace("unfair", "Not fair.").replace(",fair", ",YES"),
        FILE.replace("unfair", "0").replace(",fair", ",1"),
        HEADER + "60%,25%,40%,12.5 %,fair\n90%,10%,0%,50%,unfair\n",
        HEADER + "60,25,40,12.5,fair\n90,10,0,50,unfair\n",
        "answer,a_2_2,a_2_1,a_1_2,a_1_1,A few notes\nfair,.125,.4,.25,.6,\nunfair,.5,0,.1,.9,\n",
        FILE.replace("answer", "votes_fair,votes_unfair")
        .replace(",fair", ",1,0")
        .replace(",unfair", ",0,1.0"),
    ],
)
def test_a_file_gives_the_same_labels_and_ids_however_it_is_written(read, content):
    labels = read(content)
    assert [(label.a.shares[:], label.answer) for label in labels] == LABELS
    assert labels == read(FILE)


@pytest.mark.parametrize(
    ("header", "slots", "bidder_ids"),
    [
        ("a_1_women,a_1_men,a_2_women,a_2_men", ("women", "men"), ()),
        ("A 1 Women,A 1 Men,A 2 Women,A 2 Men", ("women", "men"), ()),
        ("a_x_women,a_x_men,a_y_women,a_y_men", ("women", "men"), ()),
        ("a_1_2,a_1_1,a_2_2,a_2_1", ("2", "1"), ()),
        ("a_1_old_men,a_1_men,a_2_old_men,a_2_men", ("old_men", "men"), ()),
        ("a_z_co_top_1,a_z_co_2,a_2_top_1,a_a_co_side", ("top_1", "side"), ("z_co", "a_co")),
    ],
)
def test_columns_go_by_name_or_position(read, header, slots, bidder_ids):
    labels = read(FILE.replace(HEADER, header + ",answer\n"), None, slots, bidder_ids)
    assert [(label.a.shares[:], label.answer) for label in labels] == LABELS
    assert (labels[0].a.slots, labels[0].a.bidder_ids) == (list(slots), list(bidder_ids))


def test_the_basis_is_found_where_only_one_fits(read):
    assert read(FILE)[0].a.basis == pb.BASIS_SLOT
    assert read(HEADER + "33%,66%,90%,10%,fair\n")[0].a.basis == pb.BASIS_BIDDER
    both = HEADER + "0.6,0.4,0.4,0.6,fair\n"
    with pytest.raises(InvalidInputError, match="--basis"):
        read(both)
    assert read(both, "bidder")[0].a.basis == pb.BASIS_BIDDER
    said = both.replace("answer", "answer,basis").replace("fair", "fair,Bidder")
    assert read(said)[0].a.basis == pb.BASIS_BIDDER
    with pytest.raises(InvalidInputError, match="--basis says otherwise"):
        read(said, "slot")


def test_votes_can_have_thousands_marks(read):
    (label,) = read('a_1_1,a_1_2,votes_fair,votes_unfair\n0.1,0.1,"1,200",1.300\n')
    assert (label.answer, label.votes, label.opposing_votes) == (pb.ANSWER_UNFAIR, 1300, 1200)


def test_missing_bids_and_bidders(read):
    partial, alone = read(HEADER + "0.6,no bid,0.4,0.1,fair\n,,0.4,0.1,fair\n")
    assert partial.a.eligible == [True, False, True, True]
    assert (alone.a.bidders, alone.a.shares) == (1, [0.4, 0.1])
    (named,) = read(HEADER + ",,0.4,0.1,fair\n", bidder_ids=("x", "y"))
    assert named.a.eligible == [False, False, True, True]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (FILE.replace("0.9", "9"), "line 3, column 'a_1_1': '9' is more than 100%"),
        (FILE.replace("0.9", "-0.9"), "line 3.*not a share"),
        (FILE.replace("0.9", ""), "line 3, column 'a_1_1': it is empty"),
        (FILE.replace("0.9", "#DIV/0!"), "line 3.*not a number"),
        (FILE.replace("unfair", "maybe"), "line 3, column 'answer': 'maybe'"),
        (FILE.replace("unfair", "-1"), "line 3, column 'answer'"),
        (FILE.replace("unfair", "👎"), "line 3, column 'answer'"),
        (FILE.replace("unfair", "a"), "line 3: the answer needs b_ shares"),
        (
            FILE + "0.9,0.1,0.9,0.1,fair\n",
            "line 4: in allocation a, the shares of slot 1 sum to 180",
        ),
        (HEADER + "60,20,40,10,fair\n" * 2 + "0.6,0.2,0.4,0.1,fair\n", "line 4.*like fractions"),
        (FILE.replace("a_2_2", "a_2_mne"), "'a_2_mne' is not a_<bidder>_<slot>"),
        (FILE.replace("a_2_2", "notes"), "'a_2_men' is missing"),
        (FILE.replace("a_2_2", "a_2_women"), "the same share"),
        (FILE.replace("answer", "votes_fair"), "votes_unfair is missing"),
        (HEADER.replace("answer", "Q1") + "0,0,0,0,2\n", "--column answer=HEADER.*'Q1'"),
        ("a_1_1,a_1_2,votes_fair,votes_unfair\n0.1,0.1,,1\n", "'votes_fair': it is empty"),
        ("a_1_1,a_1_2,votes_fair,votes_unfair\n0.1,0.1,2.5,1\n", "not a number of votes"),
        ("a_1_1,a_1_2,a_2_1,a_2_2,a_3_1,a_3_2,answer\n0,0,0,0,0.1,0,fair\n", "2 seats"),
    ],
)
def test_a_bad_file_names_the_cause(read, content, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read(content)


def test_import_is_all_or_nothing_and_repeatable(site, tmp_path):
    name, path = site.mechanism(), tmp_path / "labels.csv"
    rows = FILE + "0.9,0.1,0,0.5,unfair\n0.3,0.3,0.3,0.3,\n"
    path.write_text(rows + "0.1,0.1,0.1,0.1,fair\n" * 9000 + "0.1,0.1,oops,0.1,fair\n")
    failed = site.run_process("import", name, path)
    assert (failed.returncode, failed.stderr.count("\n")) == (1, 1)
    assert "line 9006, column 'a_2_1'" in failed.stderr
    assert site.labels(name) == []

    path.write_text(rows)
    assert "3 labels stored, 0 duplicates, 1 skipped" in site.run("import", name, path)
    publish(site.models, name)
    path.write_text(rows + "0.1,0.1,0.1,0.1,fair\n")
    assert "1 label stored, 3 duplicates, 1 skipped" in site.run("import", name, path)
    assert "Deleted 4 labels" in site.run("delete", name, "--file", path)


def test_the_example_imports_and_its_labeller_can_be_deleted(site):
    name = site.mechanism()
    assert "8 labels stored" in site.run("import", name, ROOT / "examples/labels.csv")
    assert "Deleted 8 labels" in site.run("delete", name, "--labeller", "example")


@pytest.mark.skipif(not SHARED_DATA.exists(), reason="the survey's votes are not distributed")
def test_real_votes_import_as_they_are(site):
    name = site.mechanism()
    assert "460 labels stored" in site.run("import", name, SHARED_DATA / "fairness_votes.csv")
    labels = site.for_training(name).labels
    assert labels.bidder_basis.all()
    assert (labels.votes_for + labels.votes_against).sum() == 8144
    assert (labels.a[0].tolist(), labels.votes_for[0]) == ([[0.6, 0.4], [0.4, 0.6]], 1)


def round_trip(site, name, path, **names):
    """The exported text, once importing it has been shown to change and lose nothing."""
    site.run("export", name, "--output", path)
    assert ": 0 labels stored" in site.run("import", name, path)
    copy = site.mechanism(**names)
    site.run("import", copy, path)
    assert site.labels(copy) == site.labels(name)
    return path.read_text(encoding="utf-8")


_TEXT = st.text(
    st.characters(exclude_categories=["Cs", "Cc"]) | st.sampled_from("=+-@',;\"#"), max_size=8
)
_SHARES = st.lists(st.floats(0, 0.5) | st.none(), min_size=2, max_size=4)


@st.composite
def _labels(draw):
    def allocation():
        cells = draw(_SHARES)
        cells = cells[: len(cells) // 2 * 2]
        shares, eligible = [c or 0.0 for c in cells], [c is not None for c in cells]
        return pb.Allocation(bidders=len(cells) // 2, shares=shares, eligible=eligible)

    answer = draw(st.sampled_from(pb.Answer.values()))
    text = draw(_TEXT) + draw(st.sampled_from(["", "\n=x", "\r\n\tx"]))
    if not answer:
        check = draw(st.sampled_from(pb.AttentionCheck.values()))
        return pb.Label(labeller_id=draw(_TEXT) + "p", attention_check=check, free_text=text + ".")
    return pb.Label(
        labeller_id=draw(_TEXT),
        question_id=draw(_TEXT),
        a=allocation(),
        b=allocation() if answer >= pb.ANSWER_A_FAIRER else None,
        answer=answer,
        votes=draw(st.sampled_from([0, 1, 7])),
        opposing_votes=draw(st.sampled_from([0, 0, 7])),
        free_text=text,
    )


@given(labels=st.lists(_labels(), max_size=12), ids=st.lists(_TEXT, min_size=12, max_size=12))
@settings(max_examples=12)
def test_export_then_import_gives_the_same_labels(site, tmp_path_factory, labels, ids):
    name = site.mechanism()
    for number, (label, id_) in enumerate(zip(labels, ids, strict=False)):
        label.id = f"{id_}/{number}"
    site.client.import_labels(name, labels)
    text = round_trip(site, name, tmp_path_factory.mktemp("export") / "labels.csv")
    cells = [cell for row in csv.reader(io.StringIO(text)) for cell in row]
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@\t"))]


@pytest.mark.parametrize(
    "names",
    [
        {"slots": ("=1+1", '<b>"x", y</b>'), "bidders": ("a_b", "2")},
        {"slots": ("b_c", "c"), "bidders": ("a", "a_b")},
        {"slots": ("price (USD)", "line\nbreak")},
        {"slots": ("2", "1")},
    ],
)
def test_awkward_names_survive_an_export(site, tmp_path, names):
    name = site.mechanism(**names)
    site.client.submit_labels(name, [verdict("total")])
    round_trip(site, name, tmp_path / "labels.csv", **names)


def test_labels_from_earlier_specs_survive_an_export(site, tmp_path):
    name = site.mechanism()
    wide = pb.Allocation(bidders=1, shares=[0.1, 0.2, 0.3], slots=["a", "b", "c"], bidder_ids=["x"])
    labels = [verdict("1"), pb.Label(id="2", a=wide, answer=pb.ANSWER_UNFAIR)]
    assert site.client.submit_labels(name, labels).unmatched == 1
    assert "layout" in round_trip(site, name, tmp_path / "labels.csv")
