"""Misclicks, second tabs and outages: nothing that a person gives is lost without a word."""

import signal
from contextlib import ExitStack

import numpy as np
import pytest

from pn_client.label_grid import LabelGrid
from pn_client.survey.forms import decode_question, encode_question
from pn_core.labels.training import FAILED_CHECK
from preferencenet.v1 import labels_pb2 as pb
from tests.support.labelling import running_site
from tests.support.server import free_port, running_server
from tests.survey.visit import DESKTOP, Visitor, running_survey, uneven


@pytest.fixture(scope="module")
def survey(site):
    """Its first two questions are personal, and the third is a check."""
    name = site.mechanism()
    with running_survey(site.server.address, name, "--count", 8) as url:
        yield name, url


@pytest.fixture
def visitor(browser, survey):
    visitor = Visitor(browser, survey[1], **DESKTOP)
    visitor.skip_to_questions()
    yield visitor
    visitor.page.context.close()


@pytest.fixture
def stored(site, survey, visitor):
    code = visitor.code
    return lambda: list(site.client.list_labels(survey[0], labeller_id=code))


def test_going_back_changes_an_answer_or_takes_it_away(site, survey, visitor, stored):
    shown = visitor.shares()
    visitor.press("1")
    visitor.tap("Back")
    assert visitor.shares() == shown
    assert visitor.page.get_by_role("button", name="Option 1 Your earlier answer").is_visible()
    visitor.press("2")
    assert [label.answer for label in stored()] == [pb.ANSWER_B_FAIRER]
    visitor.press("b")
    visitor.tap("About the same")
    visitor.press("s")
    assert (visitor.place, stored()) == ("Question 3 of 10", [])

    assert visitor.page.get_by_role("button", name="About the same").count() == 0
    visitor.answer(uneven, careful=False)
    visitor.press("b")
    visitor.answer(uneven)
    visitor.press("1")
    assert [label.attention_check for label in stored()] == [pb.ATTENTION_CHECK_PASSED, 0]
    assert FAILED_CHECK not in site.for_training(survey[0]).left_out


def test_a_second_key_press_does_not_answer_the_next_question(visitor, stored):
    # The press comes as the page appears, however slow this machine is.
    visitor.page.add_init_script(
        """addEventListener("DOMContentLoaded", () => document.body.dispatchEvent(
             new KeyboardEvent("keydown", {key: "1", bubbles: true})))"""
    )
    visitor.press("1")
    assert visitor.page.get_attribute("form", "aria-busy") is None
    assert (visitor.place, len(stored())) == ("Question 2 of 10", 1)


def test_closing_text_from_a_second_tab_is_kept_and_the_code_takes_two_clicks(visitor, stored):
    code = visitor.code
    while visitor.place.startswith("Question"):
        assert visitor.code == code
        visitor.answer(uneven)
    second = visitor.page.context.new_page()
    second.goto(visitor.page.url)
    assert visitor.finish(uneven, text="First.") == code
    second.fill("textarea", "Second.")
    with second.expect_navigation():
        second.get_by_role("button", name="Finish").click()
    assert [label.free_text for label in stored() if label.free_text] == ["First.", "Second."]

    assert visitor.page.get_by_role("button").count() == 0
    visitor.page.get_by_text("another person").click()
    visitor.tap("start again")
    assert (visitor.place, visitor.code == code) == ("Welcome", False)


def test_the_code_erases_the_answers_however_it_is_capitalised(site, survey, visitor, stored):
    visitor.press("1")
    erase = "delete", survey[0], "--labeller", visitor.code.upper()
    assert "Deleted 1 label" in site.run(*erase)
    assert stored() == []
    assert site.run_process(*erase).returncode != 0


def test_two_surveys_of_one_mechanism_are_apart(site, survey, visitor):
    code = visitor.code
    with running_survey(site.server.address, survey[0], "--count", 8) as other:
        visitor.page.goto(other)
        assert (visitor.place, visitor.code == code) == ("Welcome", False)
    visitor.page.goto(survey[1])
    assert (visitor.place, visitor.code) == ("Question 1 of 10", code)


def test_a_page_without_its_cookie_says_that_it_was_not_saved(visitor, stored):
    visitor.page.context.clear_cookies()
    visitor.press("1")
    assert (visitor.heading, stored()) == ("This page was not saved", [])


def test_an_open_question_outlasts_a_restart_of_the_survey(site, browser):
    name = site.mechanism()
    options = site.server.address, name, "--count", 12, "--port", free_port()
    with running_survey(*options) as url:
        visitor = Visitor(browser, url, **DESKTOP)
        visitor.skip_to_questions()
        visitor.press("1")
        shown = visitor.shares()
    visitor.press_in_vain("2")
    assert visitor.shares() == shown
    with running_survey(*options):
        visitor.press("2")
        assert visitor.place == "Question 3 of 14"
        _, second = site.labels(name)
        printed = [[share or 0 for share in bar] for bar in shown[0]]
        assert np.allclose(np.reshape(second.a.shares, (2, 2)).T, printed, atol=0.011)
        for key in "bb2":
            visitor.press(key)
    assert [label.answer for label in site.labels(name)] == [pb.ANSWER_B_FAIRER] * 2


def test_an_answer_outlasts_a_server_that_hangs_and_dies(browser, tmp_path):
    with ExitStack() as stack:
        site = stack.enter_context(running_site(tmp_path))
        name, address = site.mechanism(), site.server.address
        visitor = Visitor(browser, stack.enter_context(running_survey(address, name)), **DESKTOP)
        visitor.skip_to_questions()
        site.server.process.send_signal(signal.SIGSTOP)
        try:
            with visitor.page.expect_response(lambda reply: reply.status == 503, timeout=14_000):
                visitor.press_in_vain("1")
        finally:
            site.server.process.kill()
            site.server.process.wait()
        stack.enter_context(running_server(site.models.root, site.labels_url, "--listen", address))
        visitor.press_until_sent("2")
        assert [label.answer for label in site.labels(name)] == [pb.ANSWER_B_FAIRER]


@pytest.mark.parametrize(
    "change",
    [{"slots": ["x", "y"]}, {"bidders": 2}, {"shares": [2, 0]}, {"eligible": [True]}],
)
def test_a_form_cannot_bring_a_question_that_does_not_fit(change):
    grid, side = (
        LabelGrid.untrained(["a", "b"]),
        {"bidders": 1, "shares": [1, 0], "slots": ["a", "b"]},
    )
    good, bad = (pb.Question(id="q" + "0" * 16, a=each) for each in (side, side | change))
    assert decode_question(encode_question(good), grid, sides=1) == good
    for text, sides in [(encode_question(bad), 1), (encode_question(good), 2), ("é", 1)]:
        assert decode_question(text, grid, sides) is None
