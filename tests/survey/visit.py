"""A real pn-client survey process, and a person at its page."""

import re
import subprocess
from contextlib import contextmanager

from tests.support.labelling import PN_CLIENT

PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
DESKTOP = {"viewport": {"width": 1280, "height": 800}}


@contextmanager
def running_survey(address, name, *options):
    command = [PN_CLIENT, "survey", name, "--server", address, "--port", "0", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.terminate()


class Visitor:
    def __init__(self, browser, url, **device):
        self.page = browser.new_context(**device).new_page()
        self.requests, self.complaints = [], []
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("pageerror", lambda error: self.complaints.append(error))
        self.page.on("console", lambda message: self.complaints.append(message.text))
        self.page.goto(url)

    @property
    def heading(self):
        return self.page.inner_text("h1")

    @property
    def code(self):
        return self.page.inner_text("code")

    @property
    def place(self):
        return self.page.title().split(" · ")[0]

    def settle(self):
        """Spare the test the moment in which a new question cannot be answered."""
        self.page.evaluate("document.getAnimations().forEach(animation => animation.finish())")

    def press(self, key):
        self.settle()
        with self.page.expect_navigation():
            self.page.keyboard.press(key)

    def press_in_vain(self, key):
        self.settle()
        self.page.keyboard.press(key)
        self.page.locator("#unsent").wait_for(timeout=20_000)

    def press_until_sent(self, key):
        """As the page asks a person to, while the survey has not found its server again."""
        for _ in range(10):
            with self.page.expect_response(lambda reply: reply.request.method == "POST") as sent:
                self.page.keyboard.press(key)
            if sent.value.status != 503:
                return
            self.page.locator("#unsent").wait_for()

    def tap(self, words):
        self.settle()
        with self.page.expect_navigation():
            self.page.get_by_role("button", name=words).click()

    def skip_to_questions(self):
        while not self.place.startswith("Question"):
            self.press("Enter")

    def shares(self):
        """[option][bar][part], as the page prints them. None is no bid."""
        printed = self.page.evaluate(
            """[1, 2].map(option =>
                 [...document.querySelectorAll(`[data-option="${option}"]`)].map(bar =>
                   [...bar.querySelectorAll(".share")].map(each => each.lastChild.data.trim()))
               ).filter(bars => bars.length)"""
        )
        return [[[_share(text) for text in slot] for slot in option] for option in printed]

    def answer(self, unfairness, *, careful=True):
        """Judge by `unfairness(option)`, which is under 0 for a fair one."""
        options = self.shares()
        if "fair" in self.heading:
            scores = [*map(unfairness, options), 0]
            first = scores[0] < scores[1]
        else:
            amounts = [*(option[0][0] for option in options), 0.5]
            first = (amounts[0] > amounts[1]) == careful
        self.press(("12" if len(options) == 2 else "yn")[not first])

    def finish(self, unfairness, *, careful=True, text=""):
        """Answer all that is left, and give the code on the last page."""
        while self.place.startswith("Question"):
            self.answer(unfairness, careful=careful)
        self.page.get_by_label("How did you decide?").fill(text)
        self.page.keyboard.press("Tab")
        self.press("Enter")
        return self.code


def _share(text):
    return None if text == "no bid" else int(text.strip("<>%")) / 100


def uneven(option):
    """How much an advertiser's share differs between two slots, beyond 20 points."""
    return max(abs((a or 0) - (b or 0)) for a, b in zip(*option, strict=True)) - 0.2
