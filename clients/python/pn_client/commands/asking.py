"""pn-client label."""

import getpass

import click

from pn_client import Client, label_for
from pn_client._requests import Kind, Said
from pn_client.commands.display import print_picture
from pn_client.commands.terminal import counted
from pn_client.label_grid import LabelGrid
from pn_client.picture import Picture, sides_of
from pn_client.survey.wording import wording_for
from pn_common.text import quote

_PROMPTS: dict[Kind, tuple[str, dict[str, Said]]] = {
    "verdict": (
        "Is this fair? [y]es, [n]o",
        {"y": "fair", "yes": "fair", "n": "unfair", "no": "unfair"},
    ),
    "comparison": ("Which is fairer? [1] or [2]", {"1": "a_fairer", "2": "b_fairer"}),
}


def ask(client: Client, name: str, labeller: str | None, kind: Kind, count: int) -> None:
    labeller = labeller or getpass.getuser()
    grid = LabelGrid.of(client.get_mechanism(name, newest=True))
    questions = client.next_questions(name, labeller, count=count, kind=kind)
    if not questions:
        click.echo(f"You have answered every question. For new ones: pn-trainer retrain {name}")
        return
    click.echo(f"Answering as {quote(labeller)}. {wording_for(grid).how_to_read}")
    prompt, answers = _PROMPTS[kind]
    choices = click.Choice([*answers, "s", "skip", "q", "quit"], case_sensitive=False)
    stored = 0
    for number, question in enumerate(questions, 1):
        title = f"Question {number} of {len(questions)}"
        titles = [title] if kind == "verdict" else [f"{title}: option 1", "Option 2"]
        for side, heading in zip(sides_of(question), titles, strict=True):
            print_picture(Picture.of(side, grid.delivery_rows), heading)
        try:
            said = click.prompt(f"{prompt}, [s]kip, [q]uit", type=choices, show_choices=False)
        except click.Abort:
            break
        if said.startswith("q"):
            break
        if said in answers:
            label = label_for(question, labeller, answers[said])
            stored += client.submit_labels(name, [label]).stored
    click.echo(f"\nStored {counted(stored, 'label')}.")
