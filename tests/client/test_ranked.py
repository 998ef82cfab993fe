"""Ranked auctions and delivery through both clients and the command, against a real server."""

import asyncio
import json

import pytest

from pn_client import AsyncClient
from pn_client.commands.display import print_auction
from pn_client.commands.terminal import money
from pn_client.files.spec_columns import with_spec_columns
from pn_common.columns import Choices
from pn_common.errors import InvalidInputError
from tests.support.delivery import make_steered
from tests.support.ranked import make_ranked
from tests.support.server import eventually

CANDIDATES = [
    {"bidder_id": "acme", "bid_micros": 900_000, "quality": 0.02, "ad_id": "7"},
    {"bidder_id": "zenith", "bid_micros": 400_000, "quality": 0.04},
    {"bidder_id": "low", "bid_micros": 100_000, "quality": 0.01},
]


def test_both_clients_get_the_second_price_and_it_is_explained(site, capsys):
    site.serve(make_ranked("plain", name="plain"))
    options = {"candidates": CANDIDATES, "positions": 1, "explain": True, "seed": 1}

    async def awaited():
        async with AsyncClient(site.server.address, timeout_s=60) as client:
            return await client.run_auction("plain", **options)

    result = site.client.run_auction("plain", **options)
    assert asyncio.run(awaited()).awards == result.awards
    (award,) = result.awards
    assert abs(award.price_micros - 400_000 * 0.04 / 0.02) <= 1
    print_auction(result, site.client.get_mechanism("plain"))
    printed = " ".join(capsys.readouterr().out.split())
    assert f"acme (ad 7) pays {money(award.price_micros)}" in printed
    assert "rival zenith" in printed
    assert "zenith outbid 0.45" in printed


def test_a_report_is_counted_once_and_the_command_shows_it(site):
    site.serve(make_steered(name="reported", kind="plain", count="reports"))
    shown = [
        {"bidder_id": "acme", "slot_id": "top", "segment": segment, "count": count}
        for segment, count in (("women", 100), ("men", 300))
    ]
    replies = [site.client.report_delivery("reported", shown, report_id="r1") for _ in range(2)]
    assert [reply.duplicate for reply in replies] == [False, True]
    eventually(lambda: site.client.get_delivery("reported").exposure.get("men") == 300)
    assert "400.0 25.0% 75.0%" in " ".join(site.run("delivery", "reported").split())
    printed = json.loads(site.run("delivery", "reported", "--json"))
    assert [goal["name"] for goal in printed["goals"]] == ["parity", "small"]


def test_a_spec_names_the_columns_unless_the_command_line_does(tmp_path):
    spec = tmp_path / "spec.toml"
    spec.write_text(
        '[values.columns]\nauction = ["Day", 2]\nbid = "CPC"\ntime = "When"\nunit = "Cents"\n'
        'attributes = { size = "Staff" }\nignore = ["Notes"]'
    )
    given = {"auction": ["Day", 2], "bid": ["Offer"], "size": ["Staff"]}
    merged = with_spec_columns(Choices.of_options(["bid=Offer"], ["Old"]), spec)
    assert merged == Choices(given, ["Notes", "Old"], "cents")
    for wrong in "a,b", "name = 1", "values = 1", "values.columns.bid = 1.5":
        spec.write_text(wrong)
        with pytest.raises(InvalidInputError, match=r"spec\.toml"):
            with_spec_columns(Choices(), spec)
