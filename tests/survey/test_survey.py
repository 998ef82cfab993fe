import csv
import http.client
import io
from contextlib import closing

import numpy as np
import pytest
import safetensors.numpy

from pn_core.bundles.bundle import POOL
from pn_core.labels.training import FAILED_CHECK
from preferencenet.v1 import labels_pb2 as pb
from tests.support.labelling import ROOT
from tests.support.trainer import run_trainer
from tests.survey.visit import DESKTOP, PHONE, Visitor, running_survey, uneven

MARKUP = '<img src=x onerror="alert(1)"> {{7*7}}'


def test_both_surveys_reach_a_retrained_mechanism(site, browser, tmp_path):
    name = site.mechanism(promote=True, spec={"family": "truthful", "training": {"effort": 0.05}})
    definition = ["--definition", "Both groups see the same mix of ads."]
    with (
        running_survey(site.server.address, name, "--count", 14, *definition) as verdicts,
        running_survey(site.server.address, name, "--count", 8) as comparisons,
    ):
        visitors = [
            Visitor(browser, verdicts, **PHONE),
            Visitor(browser, comparisons, **DESKTOP),
            Visitor(browser, comparisons, **PHONE),
        ]
        for visitor in visitors:
            visitor.skip_to_questions()
        for visitor in visitors * 2:
            visitor.answer(uneven)
        codes = [
            visitors[0].finish(uneven, text="Even bars."),
            visitors[1].finish(uneven),
            visitors[2].finish(uneven, careful=False),
        ]
        for visitor, url in zip(visitors, [verdicts, comparisons, comparisons], strict=True):
            assert visitor.complaints == []
            assert all(request.startswith(url) for request in visitor.requests)

    stored = site.labels(name)
    assert {label.labeller_id for label in stored} == set(codes)
    assert [label.free_text for label in stored if label.free_text] == ["Even bars."]
    assert sum(bool(label.answer) for label in stored) == 14 + 8 + 8
    assert sum(bool(label.attention_check) for label in stored) == 6
    for label in stored:  # Each answer belongs to the picture, and the side, that was shown.
        if label.answer:
            sides = [
                np.reshape(side.shares, (2, 2)).T for side in (label.a, label.b) if side.bidders
            ]
            a, b, *_ = *map(uneven, sides), 0
            favoured = label.answer in (pb.ANSWER_FAIR, pb.ANSWER_A_FAIRER)
            assert favoured == (a < b) or abs(a - b) < 0.03

    places = ["--models", site.models.root, "--labels", site.labels_url]
    retrain = run_trainer(tmp_path, "retrain", name, *places)
    # So few labels may fail a gate, but the bundle is kept.
    _, newest = site.models.versions(name)
    used = site.models.manifest(name, newest).preference.labels
    assert (used.stored, used.verdict_votes, used.comparison_votes) == (22, 14, 8), retrain
    assert used.left_out == {FAILED_CHECK: 8}


def test_a_reload_double_click_or_second_tab_loses_and_repeats_nothing(site, browser):
    name = site.mechanism()
    with running_survey(site.server.address, name, "--count", 4, "--kind", "verdict") as url:
        visitor = Visitor(browser, url, **DESKTOP)
        page = visitor.page
        visitor.skip_to_questions()
        first = visitor.shares()
        page.reload()
        assert visitor.shares() == first
        stale = page.context.new_page()
        stale.goto(url)

        with page.expect_navigation():
            page.get_by_role("button", name="Yes").dblclick()
        assert visitor.place == "Question 2 of 6"
        # A slow double click, whose second half lands on the next page.
        button = page.get_by_role("button", name="Yes")
        button.hover()
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
        with stale.expect_navigation():
            stale.get_by_role("button", name="No, not").click()
        assert "was not saved" in stale.get_by_role("alert").inner_text()
        page.reload()
        assert visitor.place == "Question 2 of 6"
        assert [label.answer for label in site.labels(name)] == [pb.ANSWER_FAIR]

        while visitor.place.startswith("Question"):
            visitor.answer(uneven)
        page.keyboard.type("Half a thought")
        page.reload()
        assert page.input_value("textarea") == "Half a thought"
    answered = [label.question_id for label in site.labels(name) if label.answer]
    assert len(set(answered)) == len(answered) == 4


def test_the_page_shows_all_that_the_scorer_sees_without_scripts(site, browser):
    allocations = np.array([[[0.6, 0.001], [0.15, 0]], [[0, 0], [0.999, 0]]])
    eligible = np.array([[[True, True], [True, False]], [[False, False], [True, True]]])
    pool = {"allocations": allocations, "eligible": eligible, "pairs": np.array([[0, 1]])}
    name = site.mechanism(bidders=("acme", "zenith"), files={POOL: safetensors.numpy.save(pool)})
    examples = ["--examples", ROOT / "examples/survey-examples.csv"]
    with running_survey(site.server.address, name, "--kind", "verdict", *examples) as url:
        visitor = Visitor(browser, url, java_script_enabled=False, **PHONE)
        page = visitor.page
        visitor.tap("Start")
        assert "This is fair.\nAdvertiser A gets more" in page.inner_text(".explanation")
        visitor.tap("Next example")
        visitor.tap("Begin")
        assert page.locator(".rest").all_text_contents() == ["25% unsold", ">99% unsold"]
        assert visitor.shares() == [[[0.6, 0.15], [0.01, None]]]
        whole, part = (page.locator(each).first.bounding_box() for each in (".bar", "rect"))
        assert part["width"] / whole["width"] == pytest.approx(0.6, abs=0.01)
        visitor.tap("Yes")
        assert page.inner_text(".absent") == "Did not bid at all: acme"
        assert page.locator(".rest").all_text_contents() == ["100% unsold"]
        visitor.tap("No, not")
        assert visitor.heading == "Does acme get more than half of “women”?"


def test_markup_stays_text_on_the_page_and_in_an_export(site, browser):
    name = site.mechanism(slots=(MARKUP, "=1+1" + "w" * 100), bidders=("<b>acme</b>", "@zenith"))
    with running_survey(site.server.address, name, "--count", 1, "--definition", MARKUP) as url:
        visitor = Visitor(browser, url, **PHONE)
        while visitor.place != "Last step":
            assert visitor.page.locator("h2").first.inner_text() == MARKUP
            assert visitor.page.locator("main img").count() == 0
            assert visitor.page.evaluate("document.documentElement.scrollWidth") <= 360
            visitor.press("y" if visitor.place.startswith("Question") else "Enter")
        visitor.finish(uneven, text=f"=HYPERLINK(1)\n{MARKUP}")
        assert visitor.complaints == []
    rows = list(csv.DictReader(io.StringIO(site.run("export", name))))
    assert f"a_<b>acme</b>_{MARKUP}" in rows[0]
    assert rows[-1]["free_text"] == f"'=HYPERLINK(1)\n{MARKUP}"
    # Always pressing the same key cannot pass both checks.
    assert sorted(row["attention_check"] for row in rows) == ["", "", "failed", "passed"]


def test_it_is_private_by_default(site):
    with running_survey(
        site.server.address, site.mechanism(), "--public-host", "Survey.Test"
    ) as url:
        assert url.startswith("http://127.0.0.1:")
        statuses = []
        for host in ("localhost", "survey.test", "elsewhere.test"):
            with closing(http.client.HTTPConnection(url.split("/")[2], timeout=30)) as connection:
                connection.request("GET", "/", headers={"Host": host})
                statuses.append(connection.getresponse().status)
        assert statuses == [200, 200, 400]
        for scheme in ("http", "https"):
            for header in ({"X-Forwarded-Proto": scheme}, {"Origin": f"{scheme}://survey.test"}):
                with closing(http.client.HTTPConnection(url.split("/")[2], timeout=30)) as direct:
                    direct.request("GET", "/", headers=header)
                    cookie = direct.getresponse().getheader("Set-Cookie")
                assert ("Secure" in cookie) == (scheme == "https")
        taken = site.run_process("survey", site.mechanism(), "--port", url.split(":")[2].strip("/"))
        assert "choose another --host or --port" in taken.stderr
