"""The report in a real browser, checked against the audit and against a real server."""

import re
import shutil
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pytest

from pn_core.bundles import rollout
from pn_core.bundles.models import Models
from pn_core.delivery.plan import GoalState
from pn_trainer.report.numbers import amount, change, percent
from pn_trainer.report.page import render
from preferencenet.v1 import auction_pb2 as pb
from tests.support import job_board
from tests.support.ranked import spec_text
from tests.support.server import running_server
from tests.support.trainer import pn_trainer
from tests.test_stored_formats import STORED

PHONE, DESKTOP = {"width": 390, "height": 844}, {"width": 1280, "height": 720}
SLOTS = [f"<i>a-long-name-of-a-slot-{number}" for number in range(5)]
GOAL = '[[goals]]\nname = "job-parity"\nkind = "parity"\nmin_exposure = 100\n'
FEED = f"""
name = "wide"
auction = {{ slots = {SLOTS}, bidders = 2 }}
values = {{ uniform = [0, 33600] }}
training = {{ effort = 0.05 }}
"""
AT_FLOORS = """
name = "floors"
auction = { slots = ["top"], bidders = 2 }
values = { log = "floors.csv" }
training = { effort = 0.05 }
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    home, market = tmp_path_factory.mktemp("report"), job_board.Market(ads=60, most=30, typical=8)
    shutil.copytree(STORED / "models", home / "models")
    market.write(market.sample(2000, np.random.default_rng(0)), home / "bids.csv")
    (home / "jobs.toml").write_text(spec_text() + GOAL)
    (home / "wide.toml").write_text(FEED)
    output = pn_trainer(home, "train", "jobs.toml") + pn_trainer(home, "train", "wide.toml")
    models = Models(home / "models")
    models.publish(
        Models(STORED.with_name("format-2-slots") / "models").open("feed").revised(name="crowds")
    )
    rollout.promote(models, "crowds", models.versions("crowds")[0])
    with running_server(home / "models", f"sqlite:///{home}/labels.db") as server:
        yield SimpleNamespace(models=models, server=server, output=output)


@pytest.fixture
def report(site, browser):
    with browser.new_context() as context:

        def opened(name, version=None, viewport=DESKTOP):
            page = context.new_page()
            page.set_viewport_size(viewport)
            page.set_content(render(site.models.open(name, version), site.models))
            return page

        yield opened


def micros(cell):
    return int(Decimal(cell.inner_text().replace(",", "")) * 10**6)


def numbers(text):
    return [float(each.replace(",", "")) for each in re.findall(r"\d[\d,]*\.?\d*", text)]


@pytest.mark.parametrize("name", ["jobs", "wide", "crowds", "feed", "feed-regretnet"])
@pytest.mark.parametrize("viewport", [PHONE, DESKTOP], ids=["phone", "desktop"])
def test_the_first_screen_decides_and_all_is_legible(site, report, name, viewport):
    page, audit = report(name, viewport=viewport), site.models.manifest(name).audit
    header = page.locator("header").bounding_box()
    assert header["y"] + header["height"] < viewport["height"]
    assert "passed every check" in page.inner_text("#verdict")
    assert "this is the version that serves" in page.inner_text("#service")
    assert ("Simulated" in page.inner_text("#bids")) == (name != "jobs")
    kept = 1 - audit.delivery.revenue_cost if name == "jobs" else 1
    earned, gain, *_ = numbers(page.inner_text("#revenue"))
    assert earned == pytest.approx(audit.revenue.value * kept, rel=1e-3)
    plain = next(iter(audit.baselines.values())).value
    assert gain == pytest.approx(100 * abs(audit.revenue.value * kept / plain - 1), abs=0.06)

    assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
    heights = "all => all.map(each => each.getBoundingClientRect().height)"
    assert min(page.locator("svg text, .bars span").evaluate_all(heights)) >= 13
    assert not re.search(r"\de[+-]\d|\bnan\b|\binf\b", page.inner_text("body"))
    page.emulate_media(media="print")
    # The browser breaks columns by the same rules as pages, and columns can be measured.
    page.add_style_tag(content="html { columns: 1; column-fill: auto; height: 1000px }")
    columns = page.locator("h2:visible, h3:visible").evaluate_all("""all => all.map(heading =>
        [heading, heading.nextElementSibling].map(each =>
            Math.floor(each.getClientRects()[0].left / innerWidth)))""")
    assert all(heading == below for heading, below in columns)
    assert columns[-1][0] > 0


def test_the_worked_ranked_auction_is_what_the_server_answers(site, report):
    page = report("jobs")
    request = pb.RunAuctionRequest(mechanism="jobs", explain=True, dry_run=True)
    request.context["page"] = re.search(r"Its page is (\w+)", page.inner_text("body"))[1]
    shown = []
    for row in page.locator("#worked tbody tr").all():
        bidder, values = row.locator("th").inner_text(), row.locator(".attribute").all_inner_texts()
        request.candidates.add(
            bidder_id=bidder,
            bid_micros=micros(row.locator(".bid")),
            quality=float(row.locator(".quality").inner_text()),
            floor_micros=micros(row.locator(".floor")),
            attributes=dict(zip(["category", "size"], values, strict=True)),
        )
        if row.locator(".price").inner_text():
            shown.append(
                (row.locator(".result").inner_text(), bidder, micros(row.locator(".price")))
            )
    awards = site.server.auctions.RunAuction(request).awards
    assert [(each.slot_id, each.bidder_id, each.price_micros) for each in awards] == shown != []
    for row in page.locator("#worked tbody tr").all()[: len(shown)]:
        value, quality, score = map(
            float, row.locator(".virtual, .quality, .score").all_inner_texts()
        )
        assert score == pytest.approx(value * quality, rel=2e-3)
    parts = [*map(micros, page.locator("#parts span").all())]
    assert parts == [part.amount_micros for part in awards[0].parts]


@pytest.mark.parametrize("name", ["wide", "feed-regretnet"])
def test_the_worked_slots_auction_is_what_the_server_answers(site, report, name):
    request, groups = (
        pb.RunAuctionRequest(mechanism=name),
        report(name).locator("#worked tbody").all(),
    )
    for group in groups:
        slots, bids = group.locator(".slot").all_inner_texts(), group.locator(".bid").all()
        prices = dict(zip(slots, map(micros, bids), strict=True))
        request.bids.add(bidder_id=group.locator("th").inner_text(), price_micros=prices)
    response = site.server.auctions.RunAuction(request)
    assert response.awards
    for group, bidder in zip(groups, response.bidders, strict=True):
        shares = [bidder.allocation[slot] for slot in group.locator(".slot").all_inner_texts()]
        assert group.locator(".share").all_inner_texts() == [*map(percent, shares)]
        paid = micros(group.locator(".payment"))
        assert paid == pytest.approx(bidder.expected_payment_micros, rel=1e-3, abs=1)


def test_each_ad_is_drawn_against_its_band(site, report):
    page, delivery = report("jobs"), site.models.manifest("jobs").audit.delivery
    (goal,) = delivery.goals
    assert goal.vcg_standing < 0.8 < goal.standing
    assert page.inner_text("#fairness").endswith(
        f"{percent(goal.standing)} of the ads shown often enough to judge, "
        f"against {percent(goal.vcg_standing)} under VCG."
    )
    assert page.inner_text("#cost").startswith(
        f"Cost of fairness\n{percent(delivery.revenue_cost)}"
    )
    standings = goal.standing, goal.unsteered_standing, goal.vcg_standing
    assert page.locator(".standing span + span").all_inner_texts() == [*map(percent, standings)]
    band_top = page.locator(".band").bounding_box()["y"]
    boxes = [dot.bounding_box() for dot in page.locator("circle.ours").all()]
    inside = [box["y"] + box["height"] / 2 >= band_top - 0.1 for box in boxes]
    assert inside == [each.gap <= goal.tolerance for each in goal.bidders] != []


def test_a_phone_shows_the_worked_prices_without_scrolling(report):
    price = report("jobs", viewport=PHONE).locator("#worked .price").first.bounding_box()
    assert price["x"] + price["width"] <= PHONE["width"]


def test_a_goal_that_was_not_judged_gets_no_figure(site, report):
    current = site.models.open("jobs")
    audit = current.manifest.audit
    early = audit.delivery.goals[0].model_copy(update={"state": GoalState.TOO_EARLY})
    delivery = audit.delivery.model_copy(update={"goals": (early,)})
    site.models.publish(
        new := current.revised(audit=audit.model_copy(update={"delivery": delivery}))
    )
    assert report("jobs", new.version).inner_text("#fairness").endswith("cannot be judged yet.")


def test_the_fairness_of_slots_is_the_audits_beside_the_simple_auctions(site, report):
    page, audit = report("crowds"), site.models.manifest("crowds").audit
    fair, simple, _ = numbers(page.inner_text("#fairness"))
    expected = 100 * audit.scorer_pca.value, 100 * audit.simple_auction_pca.value
    assert (fair, simple) == pytest.approx(expected, abs=0.1)
    crowded, tuned = audit.crowded.revenue.value, [*audit.crowded.baselines.values()][-1].value
    assert f"than 2 bidders, it earns {change(crowded, tuned)}" in page.inner_text("#revenue")
    assert page.inner_text("#cost").startswith("Cost of fairness\nNone") == (
        audit.fairness_cost.value == 0
    )


def test_a_report_claims_no_more_than_it_shows(report):
    page = report("wide")
    text = page.inner_text("body")
    assert "the first 2 of the 5 slots" in text
    assert SLOTS[0] in text
    assert "Not measured" in page.inner_text("#fairness")
    assert page.inner_text("#regret").startswith("No.")
    assert page.locator(".bars").count() == 1
    left, right, _ = (each.bounding_box() for each in page.locator(".maps figcaption").all())
    assert left["x"] + left["width"] <= right["x"]
    assert "sells nothing usually counts as fair" in report("feed").inner_text("#fairness")
    assert all(word in report("feed").inner_text(".terms") for word in ("PCA", "boost", "plan"))


def test_reserves_are_shown_with_their_digits(report):
    for name, digits in ("wide", r"\d+,\d{3}\.\d\d"), ("crowds", r"0\.0*[1-9]\d\d"):
        reserves = re.findall(r"with a reserve of (\S+) USD", report(name).inner_text("body"))
        assert all(re.fullmatch(digits, each) for each in reserves if each != "0.00")
        assert set(reserves) - {"0.00"}


def test_a_sale_at_the_floor_counts_among_a_plans_auctions(site, report):
    rows = [f"{n},b{n % 20},top,{10 + n % 7 * (n % 3)},10" for n in range(600)]
    rows += [f"{n},rival,top,{10 + n % 5},10" for n in range(600) if n % 3]
    home = site.models.root.parent
    (home / "floors.csv").write_text("\n".join(["auction,bidder,slot,bid,floor", *rows]))
    (home / "floors.toml").write_text(AT_FLOORS)
    pn_trainer(home, "train", "floors.toml")
    assert site.models.manifest("floors").audit.share_sold.value == 1
    shown = re.findall(r"(?:is sold|runs) in ([\d.]+)% of", report("floors").inner_text("body"))
    assert shown[0] == "100.0"


def test_another_version_is_compared_with_the_one_that_serves(site, report):
    current = site.models.open("jobs")
    site.models.publish(canary := current.revised(created_at=datetime.now(UTC)))
    site.models.publish(failed := current.revised(failures=("the share sold is too low",)))
    rollout.set_canary(site.models, "jobs", canary.version, 0.05)
    service = report("jobs", canary.version).inner_text("#service")
    assert "in 5% of auctions" in service
    assert f"the same as the version that serves, {current.version}" in service
    assert "The share sold is too low" in report("jobs", failed.version).inner_text("#verdict")


def test_redirected_training_shows_its_progress(site):
    assert re.search(r"Training: [2-7]\d% after", site.output)


def test_amounts_keep_their_digits():
    assert [*map(amount, (0.63, 16_800, 0.0000123, 0))] == ["0.6300", "16,800", "0.00001230", "0"]
