"""What a fit says of its labels: whether they can be relied on, and a summary for the manifest."""

from pn_core.bundles.manifest import LabelUse, PreferenceInfo
from pn_core.labels.label_set import LabelSet
from pn_core.labels.training import StoredLabels
from pn_trainer.preference.fitting import Fit, rests_on_verdicts
from pn_trainer.preference.stored import MIN_ANSWERS, digest_of


def label_failures(labels: LabelSet, fit: Fit) -> list[str]:
    """Why these labels cannot vouch for a mechanism."""
    answers = int((labels.votes_for + labels.votes_against)[~fit.careless].sum())
    if answers < MIN_ANSWERS:
        return [f"too few labels: {answers} answers, and it needs {MIN_ANSWERS} or more"]
    if not labels.votes_for.any():
        return ["the labels are all alike: nothing was called fair"]
    if not fit.informative:
        return ["the scorer predicts held-out answers no better than chance; collect more"]
    return []


def preference_info(
    labels: LabelSet, fit: Fit, stored: StoredLabels | None, strictness: float
) -> PreferenceInfo:
    """Those of `labels` that are not in `stored` count as simulated."""
    used = labels[~fit.careless]
    votes = used.votes_for + used.votes_against
    left_out = dict(stored.left_out) if stored else {}
    if fit.careless.any():
        left_out["labeller's answers look random"] = int(fit.careless.sum())
    simulated = len(labels) - (len(stored.labels) if stored else 0)
    use = LabelUse(
        stored=len(used) - simulated,
        simulated=simulated,
        verdict_votes=int(votes[~used.is_comparison].sum()),
        comparison_votes=int(votes[used.is_comparison].sum()),
        labellers=len(set(used.labeller.tolist()) - {-1}),
        careless_labellers=len(set(labels.labeller[fit.careless].tolist())),
        left_out=left_out,
        digest=digest_of(stored),
        agreement=fit.agreement,
        held_out_accuracy=fit.held_out_accuracy,
    )
    pass_mark = (
        'verdicts: more likely to be called "fair" than not'
        if rests_on_verdicts(labels)
        else f"comparisons: outscoring {strictness:.0%} of the compared allocations"
    )
    basis = "bidder" if fit.scorer.bidder_basis else "slot"
    return PreferenceInfo(basis=basis, pass_mark=pass_mark, labels=use)
