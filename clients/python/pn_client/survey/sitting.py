"""One person's way through a survey. Each answer is stored before the next page is shown."""

import secrets
import threading
from collections.abc import Sequence

import grpc

from pn_client import CallError, Client, label_for
from pn_client._requests import Kind, Said
from pn_client.picture import Picture
from pn_client.survey.script import Page, Script
from preferencenet.v1 import labels_pb2 as pb

_ANSWERS: dict[Kind, tuple[Said, Said]] = {
    "verdict": ("fair", "unfair"),
    "comparison": ("a_fairer", "b_fairer"),
}


class Sitting:
    def __init__(self, client: Client, script: Script, labeller_id: str, step: int) -> None:
        self.labeller_id = labeller_id
        self.step = step
        """The index of the page that the person is on."""
        self.lock = threading.Lock()
        """Held for a whole request, so that the second of a double click sees the first's work."""
        self._client = client
        self._script = script
        self._questions: dict[int, pb.Question] | None = None

    @property
    def page_id(self) -> str:
        """Tells the form on the current page from any other that a browser may still hold."""
        question = (self._questions or {}).get(self.step)
        return f"{self.labeller_id} {self.step} {question.id if question else ''}".strip()

    def show(self) -> tuple[Page, Sequence[Picture]]:
        """The current page and its pictures. Questions beyond the server's last are passed over."""
        while _is_personal(page := self._script.pages[self.step]):
            if question := self._fetched().get(self.step):
                sides = [question.a, question.b] if question.HasField("b") else [question.a]
                return page, [Picture.of(side) for side in sides]
            self.step += 1
        return page, page.pictures

    def advance(self, choice: int | None, free_text: str) -> None:
        """Store what was given on the current page, and go on to the next."""
        page = self._script.pages[self.step]
        own_id = f"{self.labeller_id}-{self._script.kind}-{self.step}"
        if page.template == "question":
            if choice is None:
                return
            if _is_personal(page):
                # After a restart, the question that this answers is no longer known.
                if self._questions is None or self.step not in self._questions:
                    return
                answer = _ANSWERS[self._script.kind][choice]
                self._store(label_for(self._questions[self.step], self.labeller_id, answer))
            else:
                passed = choice == page.right_choice
                check = pb.ATTENTION_CHECK_PASSED if passed else pb.ATTENTION_CHECK_FAILED
                self._store(
                    pb.Label(id=own_id, labeller_id=self.labeller_id, attention_check=check)
                )
        elif page.template == "closing" and free_text:
            self._store(pb.Label(id=own_id, labeller_id=self.labeller_id, free_text=free_text))
        self.step = min(self.step + 1, len(self._script.pages) - 1)

    def _fetched(self) -> dict[int, pb.Question]:
        if self._questions is None:
            pages = self._script.pages
            steps = [step for step in range(self.step, len(pages)) if _is_personal(pages[step])]
            questions = self._client.next_questions(
                self._script.mechanism, self.labeller_id, count=len(steps), kind=self._script.kind
            )
            self._questions = dict(zip(steps, map(_either_way_round, questions), strict=False))
        return self._questions

    def _store(self, label: pb.Label) -> None:
        try:
            self._client.submit_labels(self._script.mechanism, [label])
        except CallError as error:
            # An earlier try was stored though its reply was lost. The first answer stands.
            if error.code != grpc.StatusCode.ALREADY_EXISTS:
                raise


def _is_personal(page: Page) -> bool:
    return page.template == "question" and not page.pictures


def _either_way_round(question: pb.Question) -> pb.Question:
    """A comparison's sides in random order, so that a liking for the first favours neither."""
    if question.HasField("b") and secrets.randbits(1):
        return pb.Question(id=question.id, kind=question.kind, a=question.b, b=question.a)
    return question
