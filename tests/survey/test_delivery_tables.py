"""A ranked mechanism's learned goal, through the survey, the terminal and label files."""

import uuid

import numpy as np
import pytest
import safetensors.numpy

from pn_common.errors import InvalidInputError
from pn_core.bundles.bundle import POOL
from tests.support.delivery import make_steered
from tests.survey.visit import PHONE, Visitor, running_survey

TABLES = {
    "bidder": [[[0.7, 0.3]] * 2, [[0.45, 0.55]] * 2],
    "size": [[[0.2, 0.1], [0.8, 0.9]], [[0.3, 0.3], [0.7, 0.7]]],
}
VOTES = "a_1_1,a_1_2,a_2_1,a_2_2,votes_fair,votes_unfair\n60%,40%,40%,60%,3,15\n"


def publish_learned(site, per, name=None):
    """A version that was trained before it had any labels."""
    tables, name = np.array(TABLES[per]), name or f"m{uuid.uuid4().hex[:8]}"
    pool = {"allocations": tables, "eligible": tables > 0, "pairs": np.array([[0, 1]])}
    goal = {"name": "people", "kind": "learned", "per": per}
    bundle = make_steered(goal, name=name, kind="plain", rows=("small", "large") * (per == "size"))
    site.models.publish(bundle.revised({POOL: safetensors.numpy.save(pool)}))
    return name


@pytest.mark.parametrize(
    ("per", "bars", "printed", "words"),
    [
        ("bidder", ["Ad A"], [[0.7, 0.3]], "How an ad's showings were split"),
        ("size", ["women", "men"], [[0.2, 0.8], [0.1, 0.9]], "size: small"),
    ],
)
def test_people_judge_how_showings_were_split(site, browser, per, bars, printed, words):
    name = publish_learned(site, per)
    with running_survey(site.server.address, name, "--count", 4, "--kind", "verdict") as url:
        visitor = Visitor(browser, url, **PHONE)
        seen = visitor.page.inner_text("main")
        visitor.skip_to_questions()
        assert visitor.page.locator("h2").all_inner_texts() == bars
        assert visitor.shares() == [printed]
        seen += visitor.page.inner_text("main")
        visitor.finish(lambda option: abs(option[0][0] - 0.4) - 0.15)
    assert words in seen
    assert not {"unsold", "bid", "advertiser"} & set(seen.lower().split())
    found = site.for_training(name)
    assert found.left_out == {}
    assert np.allclose(found.labels.a, TABLES[per], atol=1e-5)
    assert found.labels.votes_for.tolist() == [0, 1]
    assert found.labels.bidder_basis.tolist() == [per == "bidder"] * 2


def test_the_terminal_shows_an_ads_split(site):
    name = publish_learned(site, "bidder")
    printed = site.run("label", name, "--count", 1, "--labeller", "p1", typed="n\n")
    assert "all the showings of one ad" in printed
    assert "women 70%, men 30%" in printed
    assert site.for_training(name).labels.bidder_basis.tolist() == [True]


def test_votes_are_imported_before_the_first_training_and_after_it(site, tmp_path):
    path = tmp_path / "votes.csv"
    path.write_text(VOTES)
    site.run("import", "early", path, "--slots", "women,men", "--basis", "bidder")
    publish_learned(site, "bidder", "early")
    assert "1 duplicate" in site.run("import", "early", path)
    labels = site.for_training("early").labels
    assert (labels.bidder_basis.tolist(), labels.votes_against.tolist()) == ([True], [15])
    assert "a_1_women" in site.run("export", "early")


def test_a_ranked_mechanism_without_a_learned_goal_says_why_it_has_no_survey(site):
    site.models.publish(make_steered(name="stated", kind="plain"))
    with pytest.raises(InvalidInputError, match="no learned goal"):
        site.run("survey", "stated")
