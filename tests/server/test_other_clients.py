"""Clients that know only the .proto file, or only what reflection tells them."""

import re
import shlex
import subprocess

import pytest
from google.protobuf import json_format

from preferencenet.v1.auction_pb2 import RunAuctionResponse
from tests.server.calls import request
from tests.support.services import ROOT, program

BIDS = {"acme": {"women": 900_000, "men": 800_000}, "zenith": {"women": 400_000, "men": 600_000}}


@pytest.fixture
def awards(server):
    response = server.auctions.RunAuction(request("feed", BIDS, seed=7))
    assert response.awards
    return [(award.bidder_id, award.slot_id, str(award.price_micros)) for award in response.awards]


def test_the_grpcurl_command_in_the_docs(server, awards):
    grpcurl = program("grpcurl", ROOT / ".tools/bin")
    page = (ROOT / "docs/calling.md").read_text()
    command = re.search(r"```sh\ngrpcurl (.*?)```", page, re.DOTALL)[1]
    arguments = shlex.split(command.replace("127.0.0.1:50051", server.address))
    reply = json_format.Parse(subprocess.check_output([grpcurl, *arguments]), RunAuctionResponse())
    assert [(a.bidder_id, a.slot_id, str(a.price_micros)) for a in reply.awards] == awards


def test_the_node_example(server, awards):
    if not (ROOT / "examples/node/node_modules").exists():
        pytest.skip("the Node example needs: npm ci --prefix examples/node")
    command = [program("node"), ROOT / "examples/node/auction.js", server.address]
    printed = subprocess.check_output(command, text=True)
    assert re.findall(r"(\w+) wins (\w+) at (\d+) micros", printed) == awards
