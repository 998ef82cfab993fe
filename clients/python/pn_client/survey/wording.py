"""What the survey says about its pictures, for each kind of table that people judge."""

from dataclasses import dataclass

from pn_client.label_grid import LabelGrid


@dataclass(frozen=True, kw_only=True)
class Wording:
    """Sentences are templates over `bar` and `series`, the names in a picture, and `share`."""

    lead: str
    how_to_read: str
    reminder: str = ""
    """Stands above every picture."""
    fact: str
    what_to_look_at: str
    check_verdict: str
    check_comparison: str
    has_gaps: bool = False
    """Whether space can be unsold and bids missing, which takes an example of its own."""


_SLOTS = Wording(
    lead="Advertisers compete for the same ad space. We will show you some ways of dividing it",
    how_to_read=(
        "Each bar is all the ad space for one audience or place. Its colours show how much each "
        "advertiser gets."
    ),
    fact="{series} gets {share} of “{bar}”",
    what_to_look_at=(
        "how large each advertiser's part is, whether it changes from one place to the next, and "
        "how much stays unsold"
    ),
    check_verdict="Does {series} get more than half of “{bar}”?",
    check_comparison="In which option does {series} get more of “{bar}”?",
    has_gaps=True,
)
_DELIVERY_BY_AD = Wording(
    lead=(
        "An ad is shown many times, to people in different groups. We will show you some ways in "
        "which an ad's showings were split between the groups"
    ),
    how_to_read=(
        "Each bar is all the showings of one ad. Its colours show how many went to each group. We "
        "have scaled the figures as if the groups were the same size, so equal parts mean that "
        "people in each group were equally likely to see the ad."
    ),
    reminder="How an ad's showings were split, as if the groups were the same size.",
    fact="{share} of the showings of {bar} went to “{series}”",
    what_to_look_at="how large each group's part is, and how far apart they are",
    check_verdict="Did more than half of the showings of {bar} go to “{series}”?",
    check_comparison="In which option did more of the showings of {bar} go to “{series}”?",
)
_DELIVERY_BY_ATTRIBUTE = Wording(
    lead=(
        "Ads of different kinds compete to be shown. We will show you some ways in which the "
        "showings were split between them"
    ),
    how_to_read=(
        "Each bar is all the ads that one group of people was shown. Its colours show how many "
        "were of each kind."
    ),
    reminder="How the ads shown to each group were split between kinds of ad.",
    fact="{share} of the ads shown to “{bar}” had “{series}”",
    what_to_look_at="how large each kind's part is, and whether it differs between the groups",
    check_verdict="Did more than half of the ads shown to “{bar}” have “{series}”?",
    check_comparison="In which option did more of the ads shown to “{bar}” have “{series}”?",
)


def wording_for(grid: LabelGrid) -> Wording:
    if not grid.delivery_rows:
        return _SLOTS
    return _DELIVERY_BY_AD if grid.basis == "bidder" else _DELIVERY_BY_ATTRIBUTE
