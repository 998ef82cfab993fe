import asyncio
import inspect
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest
import trustme

from pn_client import AsyncClient, CallError, Client, Tls, auction_request, label_for
from pn_common.errors import InvalidInputError
from pn_core.bundles import rollout as rollouts
from preferencenet.v1 import auction_pb2, auction_pb2_grpc
from tests.support.labelling import publish, verdict
from tests.support.server import running_server

BIDS = {"acme": {"women": 900_000, "men": 550_000}, "zenith": {"women": 400_000, "men": 800_000}}


@pytest.fixture(scope="module")
def name(site):
    return site.mechanism(promote=True)


def test_lone_batched_and_streamed_auctions_agree(site, name):
    requests = [auction_request(name, BIDS, seed=seed) for seed in range(5)]
    alone = [site.client.run_auction(name, BIDS, seed=seed).awards for seed in range(5)]
    assert [result.awards for result in site.client.batch_run_auctions(requests)] == alone
    assert [result.awards for result in site.client.stream_auctions(requests)] == alone


def test_a_request_that_is_sent_again_draws_again(site, name):
    results = site.client.batch_run_auctions([auction_request(name, BIDS)] * 20)
    assert len({result.seed for result in results}) == 20


def test_a_version_can_be_pinned(site, name):
    version = publish(site.models, name).version
    rollouts.set_canary(site.models, name, version, 0.0, force=True)
    assert site.client.run_auction(name, BIDS).mechanism_version != version
    assert (
        site.client.run_auction(name, BIDS, mechanism_version=version).mechanism_version == version
    )


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        (lambda: auction_request("feed", {"acme": {"women": 0.8}}), "whole micros"),
        (lambda: auction_request("feed", [("acme", {})]), "bids are {bidder_id"),
        (lambda: auction_request("feed", BIDS, floors={}), "nearest known one is 'floor_micros'"),
        (lambda: auction_request("feed", BIDS, regret_check="full"), "none, fast, thorough"),
        (lambda: Client().next_questions("feed", "a", kind="pair"), "verdict, comparison"),
        (lambda: Client("http://127.0.0.1:50051/"), "such as 127.0.0.1:50051,"),
        (lambda: Client(tls=Tls(ca_file=__file__)), "no PEM certificate"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy_before_anything_is_sent(mistake, remedy):
    with pytest.raises(InvalidInputError, match=remedy):
        mistake()


def test_a_lone_id_erases_that_label_and_not_those_of_its_letters(site):
    name = site.mechanism()
    site.client.submit_labels(name, [verdict(id_) for id_ in ("1", "2", "12")])
    assert site.client.delete_labels(name, ids="12") == 1
    assert [label.id for label in site.client.list_labels(name)] == ["1", "2"]


def test_the_async_client_has_the_same_methods(site, name):
    def signatures(client):
        methods = inspect.getmembers(client, inspect.isfunction)
        return {n: list(inspect.signature(m).parameters) for n, m in methods if n[0] != "_"}

    assert signatures(AsyncClient) == signatures(Client)

    async def requests():
        yield auction_request(name, BIDS, seed=1)

    async def use():
        async with AsyncClient(site.server.address, connections=2, timeout_s=60) as client:
            awards = (await client.run_auction(name, BIDS, seed=1)).awards
            assert [r.awards async for r in client.stream_auctions(requests())] == [awards]
            assert (await client.batch_run_auctions([await anext(requests())]))[0].awards == awards
            assert await client.get_mechanism(name) in await client.list_mechanisms()
            (question,) = await client.next_questions(name, "p1", count=1)
            assert len(await client.score_allocations(name, [question.a])) == 1
            await client.submit_labels(name, [label_for(question, "p1", "unfair")])
            await client.import_labels(name, [verdict(labeller_id="p1")])
            assert len([label async for label in client.list_labels(name)]) == 2
            assert await client.delete_labels(name, labeller_id="p1") == 2
            with pytest.raises(CallError) as caught:
                await client.run_auction("nothing", BIDS)
            assert caught.value.code == grpc.StatusCode.NOT_FOUND

    asyncio.run(use())


def test_tls_and_a_token_reach_a_server_that_needs_them(site, name, tmp_path):
    authority, token = trustme.CA(), "0123456789abcdef0123"
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("ads.test").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "tls.pem"
    )
    (tmp_path / "tokens.toml").write_text(f'[ads]\ntoken = "{token}"\nrights = ["auction"]\n')
    pem = tmp_path / "tls.pem"
    options = "--tls-cert", pem, "--tls-key", pem, "--tokens", tmp_path / "tokens.toml"
    tls = Tls(ca_file=tmp_path / "ca.pem", server_name="ads.test")
    with running_server(site.models.root, site.labels_url, *options) as server:
        with Client(server.address, tls=tls, token=token) as client:
            assert len(client.run_auction(name, BIDS).bidders) == 2
        with Client(server.address, tls=tls) as client, pytest.raises(CallError) as caught:
            client.run_auction(name, BIDS)
    assert caught.value.code == grpc.StatusCode.UNAUTHENTICATED


def test_a_server_that_hangs_meets_the_deadline(site, name):
    site.server.process.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(CallError, match=r"did not answer within 0\.1 s") as caught:
            site.client.run_auction(name, BIDS, timeout_s=0.1)
    finally:
        site.server.process.send_signal(signal.SIGCONT)
    assert caught.value.code == grpc.StatusCode.DEADLINE_EXCEEDED


@contextmanager
def failing_server(*codes):
    """Fails its first calls with these codes, and records what every call brought."""
    calls = []

    class Servicer(auction_pb2_grpc.AuctionServiceServicer):
        def RunAuction(self, request, context):
            calls.append((request.seed, context.peer(), dict(context.invocation_metadata())))
            if len(calls) <= len(codes):
                context.abort(codes[len(calls) - 1], "not now")
            return auction_pb2.RunAuctionResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    auction_pb2_grpc.add_AuctionServiceServicer_to_server(Servicer(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}", calls
    finally:
        server.stop(None)


def test_an_unavailable_server_is_retried_with_the_same_seed_but_an_overloaded_one_is_not():
    codes = [grpc.StatusCode.RESOURCE_EXHAUSTED, *[grpc.StatusCode.UNAVAILABLE] * 2]
    with failing_server(*codes) as (address, calls), Client(address) as client:
        with pytest.raises(CallError, match="not now"):
            client.run_auction("feed", BIDS)
        client.run_auction("feed", BIDS)
    first, *retried = (seed for seed, _, _ in calls)
    assert len(retried) == 3
    assert first != retried[0] == retried[1] == retried[2]


def test_an_overloaded_server_is_retried_on_request():
    with (
        failing_server(grpc.StatusCode.RESOURCE_EXHAUSTED) as (address, calls),
        Client(address, retry_overload=True) as client,
    ):
        client.run_auction("feed", BIDS)
    assert len(calls) == 2


def test_calls_carry_the_token_over_each_connection_in_turn():
    with (
        failing_server() as (address, calls),
        Client(address, token="abc\n", connections=3) as client,
    ):
        for _ in range(6):
            client.run_auction("feed", BIDS)
    assert len({peer for _, peer, _ in calls}) == 3
    assert {metadata["authorization"] for _, _, metadata in calls} == {"Bearer abc"}
