import queue
import signal

import grpc
import pytest
import trustme

from pn_common.errors import InvalidInputError
from pn_server import cli
from pn_server.api.security import Security, Tokens
from pn_server.process.address import Address
from pn_server.settings import Settings
from preferencenet.v1 import auction_pb2_grpc, labels_pb2, labels_pb2_grpc
from tests.server.calls import refused, request, submission
from tests.support.server import eventually, running_server

RIGHTS = "auction", "label", "manage-labels"


def token(right):
    return f"{right}-0123456789abcdef"


@pytest.fixture
def files(tmp_path):
    """The options for TLS and for tokens. The authority's certificate is ca.pem beside them."""
    return write_files(tmp_path)


def write_files(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")
    (tmp_path / "tokens.toml").write_text(
        "".join(f'[{right}]\ntoken = "{token(right)}"\nrights = ["{right}"]\n' for right in RIGHTS)
    )
    tls = ["--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem"]
    return tls, ["--tokens", tmp_path / "tokens.toml"]


def load(host, *arguments):
    """Decide on an address as the server does, without listening on it."""
    options = cli.command.make_context("pn-server", list(map(str, arguments))).params
    return Security.load(Settings(**options), Address(host, 50051))


def test_each_right_admits_its_own_calls_over_tls(models, labels_url, files, tmp_path):
    trust = grpc.ssl_channel_credentials((tmp_path / "ca.pem").read_bytes())
    with (
        running_server(models.root, labels_url, *files[0], *files[1]) as server,
        grpc.secure_channel(server.address, trust) as channel,
    ):
        auctions = auction_pb2_grpc.AuctionServiceStub(channel)
        labels = labels_pb2_grpc.LabelServiceStub(channel)

        def stream(message, metadata):
            return list(auctions.StreamAuctions(iter([message]), metadata=metadata))

        def import_labels(message, metadata):
            return labels.ImportLabels(iter([message]), metadata=metadata)

        imported = labels_pb2.ImportLabelsRequest(mechanism="feed", labels=submission("y").labels)
        erase = labels_pb2.DeleteLabelsRequest(mechanism="feed", labeller_id="a")
        for needed, call, message in [
            ("auction", auctions.RunAuction, request()),
            ("auction", stream, request()),
            ("label", labels.SubmitLabels, submission("x")),
            ("manage-labels", labels.ListLabels, labels_pb2.ListLabelsRequest(mechanism="feed")),
            ("manage-labels", import_labels, imported),
            ("manage-labels", labels.DeleteLabels, erase),
        ]:
            for wrong in [], [("authorization", f"Bearer {token('nobody')}")]:
                with refused("UNAUTHENTICATED", "Bearer"):
                    call(message, metadata=wrong)
            for right in set(RIGHTS) - {needed}:
                with refused("PERMISSION_DENIED", needed):
                    call(message, metadata=[("authorization", f"Bearer {token(right)}")])
            assert call(message, metadata=[("authorization", f"Bearer {token(needed)}")])
        with refused("UNAVAILABLE"):
            server.auctions.RunAuction(request())
        server.channel = channel
        assert server.is_serving("AuctionService")
        assert token("auction") not in server.log_path.read_text()


@pytest.mark.parametrize("workers", [1, 2])
def test_sighup_reloads_the_certificate_and_tokens(models, labels_url, files, tmp_path, workers):
    def connect():
        trust = grpc.ssl_channel_credentials((tmp_path / "ca.pem").read_bytes())
        channel = grpc.secure_channel(
            server.address, trust, [("grpc.use_local_subchannel_pool", 1)]
        )
        return auction_pb2_grpc.AuctionServiceStub(channel)

    def hang_up(event):
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: len(server.events(event)) == workers + (workers > 1))

    old, new = ([("authorization", f"Bearer {token(name)}")] for name in ("auction", "fresh"))
    options = *files[0], *files[1], "--workers", workers
    with running_server(models.root, labels_url, *options) as server:
        connected, outbox = connect(), queue.Queue()
        stream = connected.StreamAuctions(iter(outbox.get, None), metadata=old)
        (tmp_path / "tokens.toml").write_text("half a file")
        hang_up("the certificate and tokens were not reloaded")
        outbox.put(request())
        assert next(stream).auction_id

        write_files(tmp_path)
        (tmp_path / "tokens.toml").write_text(
            f'a = {{token = "{token("fresh")}", rights = ["auction"]}}'
        )
        hang_up("reloaded the certificate and tokens")
        for stub in connected, connect(), connect(), connect():
            assert stub.RunAuction(request(), metadata=new).auction_id
            with refused("UNAUTHENTICATED"):
                stub.RunAuction(request(), metadata=old)
        outbox.put(request())
        with refused("UNAUTHENTICATED"):
            next(stream)
        outbox.put(None)


@pytest.mark.parametrize("host", ["0.0.0.0", "::"])
def test_beyond_loopback_needs_both_tls_and_tokens_or_insecure(files, host):
    tls, tokens = files
    for half in [], tls, tokens:
        with pytest.raises(InvalidInputError, match="--insecure"):
            load(host, *half)
    assert load(host, *tls, *tokens).tokens
    assert load(host, "--insecure") == load("::1") == Security(None, None)


def test_a_wrong_key_is_named(files, tmp_path):
    with pytest.raises(InvalidInputError, match="both --tls-cert and --tls-key"):
        load("127.0.0.1", *files[0][:2])
    with pytest.raises(InvalidInputError, match="not a PEM certificate"):
        load("127.0.0.1", "--tls-cert", tmp_path / "ca.pem", *files[0][2:])


@pytest.mark.parametrize(
    "content",
    [
        "",
        "secret",
        '[a]\ntoken = "secret"\nrights = ["auction"]',
        '[a]\ntoken = "secret-0123456789abcdef"\nrights = ["auctions"]',
        '[a]\ntoken = "secret-0123456789abcdef"\nright = ["auction"]',
    ],
)
def test_a_wrong_tokens_file_is_refused_without_quoting_a_token(tmp_path, content):
    (path := tmp_path / "tokens.toml").write_text(content)
    with pytest.raises(InvalidInputError, match="rights = ") as caught:
        Tokens(path)
    assert "secret" not in str(caught.value).removeprefix(str(path))
