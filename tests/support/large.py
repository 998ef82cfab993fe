"""The largest and costliest requests, for the tests and the stall benchmark."""

from preferencenet.v1 import auction_pb2 as pb
from preferencenet.v1 import labels_pb2

SLOTS = "women", "men"


def bids(count, mechanism="feed", *, slots=SLOTS, id_letter="b", id_length=0, **fields):
    message = pb.RunAuctionRequest(mechanism=mechanism, **fields)
    for number in range(count):
        prices = dict.fromkeys(slots, 1 + number * 7919 % 999_983)
        message.bids.add(bidder_id=str(number).rjust(id_length, id_letter), price_micros=prices)
    return message


def unknown_slots(count, slots, mechanism="feed", **settings):
    """Bids with the longest ids, and prices that are all rejected."""
    names = [f"{number:x}" for number in range(slots)]
    return bids(count, mechanism, slots=names, id_length=256, **settings)


def candidates(count, mechanism="jobs", *, attributes=2, id_length=0, **fields):
    message = pb.RunAuctionRequest(
        mechanism=mechanism, context={"page": "page0"}, segment="women", **fields
    )
    for number in range(count):
        own = {"category": f"c{number % 6}", "size": "small"}
        own |= {f"key{key}": f"value{number}" for key in range(attributes - len(own))}
        message.candidates.add(
            bidder_id=str(number).rjust(id_length, "語"),
            bid_micros=100_000 + number * 7919 % 2_999_999,
            quality=0.01 + number % 17 / 200,
            attributes=own,
        )
    return message


def batch_of(request, count):
    return pb.BatchRunAuctionsRequest(requests=[request] * count)


def allocations(count, mechanism="feed"):
    one = labels_pb2.Allocation(bidders=2, shares=[0.5, 0.25, 0.5, 0.75])
    return labels_pb2.ScoreAllocationsRequest(mechanism=mechanism, allocations=[one] * count)
