from decimal import Decimal
from pathlib import Path

import pytest

from pn_common.errors import InvalidInputError
from pn_trainer.specs.reading import read_spec

GOOD = """
name = "feed"
[auction]
slots = ["women", "men"]
bidders = 2
[values]
uniform = [0.1, 1.0]
"""


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "spec.toml").write_text(text, encoding=encoding)
    return read_spec(tmp_path / "spec.toml")


def test_money_is_decimal_and_the_default_family_is_truthful(tmp_path):
    spec = read(tmp_path, GOOD)
    assert spec.values.ranges == ((Decimal("0.1"), Decimal(1)),)
    assert spec.family == "truthful"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_spec_saved_on_windows_reads_the_same(tmp_path, encoding):
    assert read(tmp_path, GOOD.replace("\n", "\r\n"), encoding) == read(tmp_path, GOOD)


def test_a_log_is_found_beside_the_spec(tmp_path):
    spec = read(tmp_path, GOOD.replace("uniform = [0.1, 1.0]", 'log = "bids.csv"'))
    assert spec.values.log == tmp_path.resolve() / "bids.csv"


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("bidders", "biders", 'auction: unknown key "biders"; the nearest known one is "bidders"'),
        ("[values]", "[value]", 'nearest known one is "values"'),
        ("bidders = 2", "bidders = 0", "from 1 to 128"),
        ("bidders = 2", 'bidders = ["a", "A"]', "same id twice"),
        ('"men"', '"women"', "same name twice"),
        ('"feed"', '"../feed"', "name: use up to 64"),
        ("[0.1, 1.0]", "[1.0, 0.1]", "low first"),
        ("[0.1, 1.0]", "[-1, 1]", "values.uniform"),
        ("[0.1, 1.0]", "[0, nan]", "values.uniform"),
        ("[0.1, 1.0]", "[[0, 1], [0, 2]]", "must list 2 ids"),
        ("[0.1, 1.0]", "[0, 1]\nlognormal = [0, 1]", "exactly one of"),
        ("bidders = 2", "bidders = 2\nsupply = [0.5, 0.2]", "sum to 1"),
        ("bidders = 2", 'bidders = 2\nsupply = [0.5, 0.5]\ndemand = "unit"', "additive"),
        ("[values]", "[preference]\nexplicit = true\n[values]", "needs a rule"),
        ("[values]", '[preference]\nrule = "tfv"\n[values]', "'tvf', 'entropy' or 'quota'"),
        ("[values]", '[training]\nrecipe = "paper"\n[values]', 'needs family = "regretnet"'),
        ("[values]", "[training]\npreference_multipliers = true\n[values]", 'recipe = "paper"'),
        ("[values]", "[preference]\nlabels = 1e99999999\n[values]", "out of range"),
        ("name =", "name", "not valid TOML"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, complaint):
    with pytest.raises(InvalidInputError) as error:
        read(tmp_path, GOOD.replace(old, new))
    assert complaint in str(error.value)


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[2].glob("examples/*.toml")))
def test_the_examples_are_valid(path):
    assert read_spec(path).name == path.stem
