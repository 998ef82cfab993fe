import click

from pn_client.commands.delivery_standing import standing_lines
from pn_client.commands.display import print_auction, print_mechanisms
from preferencenet.v1 import auction_pb2 as pb

SEARCH = pb.Mechanism(
    name="search",
    version="v1",
    format=pb.FORMAT_RANKED,
    currency="USD",
    slots=["top", "second"],
    ranked={"weights": [1, 0.6], "segments": ["women", "men"], "pricing": "truthful"},
)


def squeezed(text):
    return [" ".join(line.split()) for line in click.unstyle(text).splitlines()]


def test_a_ranked_result_shows_each_part_of_a_price_and_why_losers_lost(capsys):
    rival = {"cause": pb.PRICE_CAUSE_RIVAL, "rival_id": "zen\x1b[2J", "threshold_micros": 500_000}
    reserve = {"cause": pb.PRICE_CAUSE_RESERVE, "threshold_micros": 100_000}
    parts = [
        {"position": "top", "share": 0.4, "amount_micros": 200_000, **rival},
        {"position": "second", "share": 0.6, "amount_micros": 60_000, **reserve},
    ]
    award = {"slot_id": "top", "bidder_id": "acme", "ad_id": "7", "price_micros": 260_000}
    result = pb.RunAuctionResponse(
        awards=[{**award, "parts": parts, "adjustment_micros": -1500}],
        bidders=[
            {"bidder_id": "acme", "regret_micros": 0, "regret_kind": pb.REGRET_KIND_PROVEN},
            {"bidder_id": "acme", "ad_id": "8", "loss_reason": pb.LOSS_REASON_REJECTED},
            {
                "bidder_id": "low",
                "loss_reason": "LOSS_REASON_OUTBID",
                "least_winning_bid_micros": 1,
            },
            {"bidder_id": "new", "loss_reason": 99},
        ],
        rejected_bids=[{"bidder_id": "acme", "reason": pb.REJECTION_REASON_DUPLICATE_BIDDER}],
        preference_met=False,
    )
    print_auction(result, SEARCH)
    assert {
        "top acme (ad 7) 0.26 0.00 (proven)",
        r"top rival zen\x1b[2J 0.50 40.0% 0.20",
        "second the reserve 0.10 60.0% 0.06",
        "Delivery goals lowered its ranking score by 0.0015.",
        "low outbid 0.000001",
        "new code 99 none",
        "Rejected: acme: duplicate bidder",
        "Delivery goals of the winners: off track",
    } <= set(squeezed(capsys.readouterr().out))


def test_a_slots_result_says_why_a_loser_lost(capsys):
    loser = {"bidder_id": "acme", "loss_reason": pb.LOSS_REASON_MISSING_PRICE}
    print_auction(pb.RunAuctionResponse(bidders=[loser]), pb.Mechanism(slots=["a", "b"]))
    assert "Lost: acme: slots are sold together" in capsys.readouterr().out


def test_a_ranked_mechanism_is_described_without_seats(capsys):
    print_mechanisms([SEARCH])
    printed = capsys.readouterr().out
    assert "top (weight 1), second (weight 0.6)" in printed
    assert "seats" not in printed


def test_delivery_shows_each_bidders_split_beside_the_audiences():
    far = {"bidder_id": "acme", "exposure": {"women": 100, "men": 300}, "gap": 0.15}
    goal = {"name": "jobs", "kind": "parity", "state": pb.GOAL_STATE_OFF_TRACK}
    delivery = pb.GetDeliveryResponse(
        window_seconds=7 * 86_400,
        audience={"women": 0.4, "men": 0.6},
        exposure={"women": 1000, "men": 3000, "": 50},
        goals=[{**goal, "furthest": [{**far, "state": pb.GOAL_STATE_OUT_OF_REACH}]}],
        age_seconds=300,
    )
    lines = squeezed("\n".join(standing_lines(delivery, SEARCH)))
    assert lines[0].endswith("7 days")
    assert {
        "Warning: the server last reached the delivery store 300 s ago.",
        "women 40.0% 1,000.0 25.0%",
        "(unknown) 50.0",
        "jobs: off track",
        "acme out of reach 400.0 25.0% 75.0% 15.0",
    } <= set(lines)
