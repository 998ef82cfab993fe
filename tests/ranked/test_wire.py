"""Candidates arrive as they were sent, whichever of their fields are set."""

from hypothesis import given, settings
from hypothesis import strategies as st

from pn_server.api.wire import read_request
from preferencenet.v1 import auction_pb2 as pb

WORDS = st.sampled_from(["", "a", "b", "é"])
FIELDS = {
    "bidder_id": WORDS | st.just("c"),
    "ad_id": WORDS,
    "bid_micros": st.integers(-1, 9),
    "quality": st.sampled_from([None, 0.0, 0.5, 2.0]),
    "floor_micros": st.integers(0, 2),
    "attributes": st.dictionaries(WORDS, WORDS, max_size=3),
}


@st.composite
def candidates(draw):
    """Mostly alike, as in real requests, since that is read in another way."""
    first = draw(st.fixed_dictionaries(FIELDS))
    changes = st.sampled_from(list(FIELDS)).flatmap(
        lambda name: st.fixed_dictionaries({name: FIELDS[name]})
    )
    return [first, *(first | each for each in draw(st.lists(changes, max_size=3)))]


@settings(max_examples=500)
@given(candidates())
def test_each_candidate_keeps_its_own_fields(sent):
    read = read_request(pb.RunAuctionRequest(candidates=sent)).candidates
    count = len(sent)
    assert read.bidder_ids == [each["bidder_id"] for each in sent]
    assert read.bid_micros == [each["bid_micros"] for each in sent]
    assert (read.ad_ids or [""] * count) == [each["ad_id"] for each in sent]
    assert (read.floor_micros or [0] * count) == [each["floor_micros"] for each in sent]
    qualities = [1.0 if each["quality"] is None else each["quality"] for each in sent]
    assert (read.qualities or [1.0] * count) == qualities
    keys = {key for each in sent for key in each["attributes"]}
    assert read.attributes == {
        key: [each["attributes"].get(key, "") for each in sent] for key in keys
    }


def test_a_field_that_is_sent_twice_does_not_pass_to_the_next_candidate():
    twice = b"".join(pb.Candidate(bidder_id="a", bid_micros=n).SerializeToString() for n in (5, 7))
    first = b"\x52" + bytes([len(twice)]) + twice
    second = pb.RunAuctionRequest(candidates=[{"bidder_id": "b"}]).SerializeToString()
    read = read_request(pb.RunAuctionRequest.FromString(first + second)).candidates
    assert (read.bidder_ids, read.bid_micros) == (["a", "b"], [7, 0])
