"""One person's way through a survey. Each answer is stored before the next page is shown."""

import secrets
import threading
from collections.abc import Sequence

from pn_client import Client, label_for
from pn_client._requests import Kind, Said
from pn_client.picture import Picture, sides_of
from pn_client.survey.forms import Form, Place, decode_question, encode_question
from pn_client.survey.script import Script, SurveyPage
from pn_common.labels import withdrawable_id
from preferencenet.v1 import labels_pb2 as pb

_ANSWERS: dict[Kind, dict[str, Said]] = {
    "verdict": {"0": "fair", "1": "unfair"},
    "comparison": {"0": "a_fairer", "1": "b_fairer"},
}
_TIMEOUT_S = 5
"""A person is waiting, and can try again."""
_OUT_OF_DATE = (
    "That answer was not saved, because its page was out of date. Perhaps the survey is also open "
    "in another tab. This is where you are now."
)


class Sitting:
    def __init__(self, client: Client, script: Script, place: Place) -> None:
        self.code, self.step = place.code, place.step
        self.lock = threading.Lock()
        """Held for a whole request, so that the second of a double click sees the first's work."""
        self.choices: dict[int, str] = {}
        """The button that was pressed on each page."""
        self._client = client
        self._script = script
        self._questions: dict[int, pb.Question] = {}
        self._left_over: set[int] = set()
        """The pages for which the server had no question."""
        self._notice = ""

    @property
    def place(self) -> Place:
        return Place(self.code, self.step)

    @property
    def can_go_back(self) -> bool:
        step = self._step_before
        if step < 0 or self._script.pages[self.step].template == "done":
            return False
        return step in self._questions or not self._script.pages[step].is_personal

    @property
    def form_fields(self) -> dict[str, str]:
        return {
            "page": str(self.place),
            "question": encode_question(self._questions.get(self.step)),
            "previous": encode_question(self._questions.get(self._step_before)),
        }

    @property
    def _step_before(self) -> int:
        return next(step for step in range(self.step - 1, -2, -1) if step not in self._left_over)

    def take_notice(self) -> str:
        """What to tell the person, once."""
        notice, self._notice = self._notice, ""
        return notice

    def show(self) -> tuple[SurveyPage, Sequence[Picture]]:
        """The current page and its pictures. Questions beyond the server's last are passed over."""
        while (page := self._script.pages[self.step]).is_personal:
            if self.step not in self._questions and self.step not in self._left_over:
                self._fetch_questions()
            if question := self._questions.get(self.step):
                rows = self._script.grid.delivery_rows
                return page, [Picture.of(side, rows) for side in sides_of(question)]
            self.step += 1
        return page, page.pictures

    def submit(self, form: Form) -> None:
        """Store what the form gives, and turn the page."""
        if form.place is None:
            return
        page = self._script.pages[form.place.step]
        if page.template == "closing" and form.text and form.choice != "back":
            self._store_text(form.place.code, form.text)  # From whichever tab it comes.
        if form.place != self.place:
            repeated = self.choices.get(form.place.step) == form.choice
            if page.template == "question" and form.choice != "back" and not repeated:
                self._notice = _OUT_OF_DATE
            return
        self._recall(self._step_before, form.previous)
        recalled = self._recall(self.step, form.question)
        if form.choice == "back":
            if self.can_go_back:
                self.step = self._step_before
            return
        if page.is_personal and not recalled:
            self._notice = _OUT_OF_DATE
        elif page.template != "question" or self._store_choice(page, form.choice):
            self.step = min(self.step + 1, len(self._script.pages) - 1)

    def _recall(self, step: int, encoded: str) -> bool:
        """Take a page's question from a form, since another process may have asked it."""
        if step < 0 or not encoded or not self._script.pages[step].is_personal:
            return False
        if encoded == encode_question(self._questions.get(step)):
            return True
        sides = 1 if self._script.kind == "verdict" else 2
        if question := decode_question(encoded, self._script.grid, sides):
            self._questions[step] = question
        return question is not None

    def _fetch_questions(self) -> None:
        script = self._script
        ahead = range(self.step, len(script.pages))
        steps = [at for at in ahead if script.pages[at].is_personal and at not in self._questions]
        questions = self._client.next_questions(
            script.mechanism, self.code, count=len(steps), kind=script.kind, timeout_s=_TIMEOUT_S
        )
        self._questions.update(zip(steps, map(_either_way_round, questions), strict=False))
        self._left_over.update(steps[len(questions) :])

    def _store_choice(self, page: SurveyPage, choice: str) -> bool:
        """Put this choice in place of any earlier one. False if the page has no such button."""
        answers = _ANSWERS[self._script.kind]
        keys = {button: f"{self.place} {button}" for button in answers}
        labels = []
        if choice in answers:
            if page.is_personal:
                label = label_for(self._questions[self.step], self.code, answers[choice])
            else:
                passed = int(choice) == page.right_choice
                check = pb.ATTENTION_CHECK_PASSED if passed else pb.ATTENTION_CHECK_FAILED
                label = pb.Label(labeller_id=self.code, attention_check=check)
            label.id = withdrawable_id(keys[choice])
            labels.append(label)
        elif not (choice == "skip" and page.is_personal):
            return False
        self._client.submit_labels(
            self._script.mechanism, labels, withdraw_keys=keys.values(), timeout_s=_TIMEOUT_S
        )
        self.choices[self.step] = choice
        return True

    def _store_text(self, code: str, text: str) -> None:
        # The id comes from the text, so a retry adds nothing and a second text is kept too.
        label = pb.Label(id=withdrawable_id(f"{code} {text}"), labeller_id=code, free_text=text)
        self._client.submit_labels(self._script.mechanism, [label], timeout_s=_TIMEOUT_S)


def _either_way_round(question: pb.Question) -> pb.Question:
    """A comparison's sides in random order, so that a liking for the first favours neither."""
    if question.HasField("b") and secrets.randbits(1):
        return pb.Question(id=question.id, kind=question.kind, a=question.b, b=question.a)
    return question
