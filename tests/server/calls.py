"""Requests and small steps that the server's tests share."""

import threading
from contextlib import contextmanager

import grpc
import psutil
import pytest

from pn_core.bundles import rollout as rollouts
from preferencenet.v1 import auction_pb2 as pb
from preferencenet.v1 import labels_pb2
from tests.support.bundles import make_bundle
from tests.support.server import eventually

BIDS = {"acme": {"women": 900_000, "men": 800_000}, "zenith": {"women": 700_000, "men": 950_000}}


def request(mechanism="feed", bids=BIDS, **fields):
    bids = [pb.Bid(bidder_id=id_, price_micros=prices) for id_, prices in bids.items()]
    return pb.RunAuctionRequest(mechanism=mechanism, bids=bids, **fields)


def batch(server, requests):
    message = pb.BatchRunAuctionsRequest(requests=requests)
    return list(server.auctions.BatchRunAuctions(message).responses)


def big_batch(count=2000, **fields):
    return pb.BatchRunAuctionsRequest(requests=[request(**fields)] * count)


def send_one_thorough(server):
    one = big_batch(1, regret_check=pb.REGRET_CHECK_THOROUGH)
    return server.auctions.BatchRunAuctions(one).responses[0]


def side_process(server, purpose):
    def living():
        starts = server.events("started a side process")
        pids = [each["side_pid"] for each in starts if each["purpose"] == purpose]
        return pids and psutil.pid_exists(pids[-1]) and psutil.Process(pids[-1])

    return eventually(living)


def helper_of(server):
    assert send_one_thorough(server).auction_id
    return side_process(server, "runs long auctions")


def submission(label_id):
    allocation = labels_pb2.Allocation(bidders=2, shares=[0.5, 0.5, 0.5, 0.5])
    label = labels_pb2.Label(id=label_id, labeller_id="a", a=allocation, answer="ANSWER_FAIR")
    return labels_pb2.SubmitLabelsRequest(mechanism="feed", labels=[label])


def anonymous(response):
    """A response without its unique id, for comparing."""
    response.ClearField("auction_id")
    return response


def publish(models, **settings):
    bundle = make_bundle(**settings)
    models.publish(bundle)
    return bundle.version


def promote(models, name="feed", **settings):
    version = publish(models, name=name, **settings)
    rollouts.promote(models, name, version)
    return version


def put_in_service(models, bundle):
    models.publish(bundle)
    rollouts.promote(models, bundle.name, bundle.version, force=True)
    return bundle.version


def wait_for_rollout(server, name, **expected):
    def reached():
        listed = server.auctions.ListMechanisms(pb.ListMechanismsRequest()).mechanisms
        return any(
            one.name == name and all(getattr(one.rollout, k) == v for k, v in expected.items())
            for one in listed
        )

    eventually(reached)


@contextmanager
def refused(code, naming=""):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code().name == code
    assert naming in caught.value.details()


@contextmanager
def repeating(call):
    """Make a call over and over on a thread, and collect its answers and errors."""
    answers, stop = [], threading.Event()

    def loop():
        while not stop.wait(0.002):
            try:
                answers.append(call())
            except grpc.RpcError as error:
                answers.append(error)

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        eventually(lambda: answers)
        yield answers
    finally:
        stop.set()
        thread.join()


def new_channel(address, *options):
    """A channel with a connection of its own, for answers of any size."""
    own = ("grpc.use_local_subchannel_pool", 1), ("grpc.max_receive_message_length", -1)
    return grpc.insecure_channel(address, [*own, *options])


def cpu_s(process):
    return sum(process.cpu_times()[:2])
