"""Promoting, pinning, splitting and shadowing under a running server, and broken bundles."""

import errno
import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from pn_common.errors import InvalidInputError, NotFoundError
from pn_core.bundles import disk
from pn_core.bundles import rollout as rollouts
from pn_core.bundles.models import Models
from pn_core.bundles.versions import MANIFEST
from pn_core.formats.slots.design import SEATED
from pn_core.records import Bid, Request
from pn_server.engine.registry import Registry
from pn_trainer.commands.rollout import canary, rollback, shadow
from preferencenet.v1 import auction_pb2 as pb
from tests.auction.kinds import KINDS
from tests.server.calls import (
    BIDS,
    batch,
    promote,
    publish,
    refused,
    repeating,
    request,
    wait_for_rollout,
)
from tests.support.bundles import make_bundle
from tests.support.server import eventually


def invoke(command, models, *arguments):
    result = CliRunner().invoke(
        command, [*arguments, "--models", str(models.root)], catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    return result.output


def two_versions(server, name):
    """A served version, and a different one that is only stored."""
    old = promote(server.models, name)
    wait_for_rollout(server, name, current_version=old)
    return old, publish(server.models, name=name, family="truthful")


def test_promotion_and_rollback_fail_no_call_and_mix_no_versions(server):
    old, new = two_versions(server, "swap")
    with repeating(lambda: batch(server, [request("swap", seed=1)] * 300)) as answers:
        rollouts.promote(server.models, "swap", new)
        eventually(lambda: answers[-1][0].mechanism_version == new)
        rollouts.rollback(server.models, "swap")
        eventually(lambda: answers[-1][0].mechanism_version == old)
    same = Request("swap", [Bid(*bid) for bid in BIDS.items()], 1)
    payments = {
        version: server.models.open("swap", version)
        .run_one(same)
        .bidders[0]
        .expected_payment_micros
        for version in (old, new)
    }
    for responses in answers:
        (seen,) = {(r.mechanism_version, r.bidders[0].expected_payment_micros) for r in responses}
        assert seen in payments.items()


def test_only_a_promoted_version_or_a_canary_can_be_pinned(server):
    def answering(version):
        sent = request("pin", mechanism_version=version)
        (in_batch,) = batch(server, [sent])
        if not in_batch.error.code:
            return server.auctions.RunAuction(sent).mechanism_version
        with refused("FAILED_PRECONDITION", "rolled back or never promoted"):
            server.auctions.RunAuction(sent)
        return None

    old, new = two_versions(server, "pin")
    assert (answering(old), answering(new)) == (old, None)
    rollouts.set_shadow(server.models, "pin", new)
    wait_for_rollout(server, "pin", shadow_version=new)
    assert answering(new) is None
    rollouts.set_canary(server.models, "pin", new, 0.01)
    assert answering(new) == new
    rollouts.promote(server.models, "pin", new)
    wait_for_rollout(server, "pin", current_version=new)
    sent = [request("pin", mechanism_version=version) for version in ("", old, new, old)]
    assert [each.mechanism_version for each in batch(server, sent)] == [new, old, new, old]
    rollouts.rollback(server.models, "pin")
    wait_for_rollout(server, "pin", current_version=old)
    assert answering(new) is None


def test_a_version_that_failed_its_gates_takes_traffic_only_by_force(server):
    two_versions(server, "gated")
    server.models.publish(failed := make_bundle(name="gated").revised(failures=("regret",)))
    newest = server.auctions.GetMechanism(pb.GetMechanismRequest(mechanism="gated", newest=True))
    assert newest.mechanism.failed_gates == ["regret"]
    with pytest.raises(InvalidInputError, match="--force"):
        invoke(canary, server.models, "gated", failed.version)
    rollouts.promote(server.models, "gated", failed.version, force=True)
    wait_for_rollout(server, "gated", current_version=failed.version)


def test_a_canary_takes_its_share_and_a_retry_agrees(server):
    old, new = two_versions(server, "split")
    invoke(canary, server.models, "split", new, "--share", "0.2")
    wait_for_rollout(server, "split", candidate_version=new, candidate_share=0.2)
    first = batch(server, [request("split", seed=seed) for seed in range(1000)])
    assert 150 < sum(response.mechanism_version == new for response in first) < 250
    first = batch(server, [request("split")] * 200)
    retried = batch(server, [request("split", seed=response.seed) for response in first])
    assert [r.mechanism_version for r in retried] == [r.mechanism_version for r in first]
    invoke(canary, server.models, "split", "--stop")
    wait_for_rollout(server, "split", current_version=old, candidate_version="")


def test_a_shadow_is_measured_but_never_seen(server):
    old, new = two_versions(server, "dark")
    invoke(shadow, server.models, "dark", new)
    wait_for_rollout(server, "dark", shadow_version=new)
    served = batch(server, [request("dark", seed=seed) for seed in range(50)])
    assert {response.mechanism_version for response in served} == {old}
    eventually(lambda: server.metric("pn_auctions_total", version=new, role="shadow") == 50)
    rollouts.set_canary(server.models, "dark", new, 0.01)
    pinned = batch(server, [request("dark", seed=s, mechanism_version=new) for s in range(50)])
    for version, role, responses in (old, "served", served), (new, "shadow", pinned):
        revenue = sum(award.price_micros for response in responses for award in response.awards)
        assert server.metric("pn_revenue_micros_total", version=version, role=role) == revenue
    rollouts.promote(server.models, "dark", new)
    wait_for_rollout(server, "dark", current_version=new, shadow_version="")


def force_current(models, name, version):
    """What a replica sees when the pointer arrives before the files are whole."""
    rollout = models.rollout(name)
    rollout.history.append(version)
    (staged := models.folder(name) / ".staged").write_text(rollout.model_dump_json(by_alias=True))
    staged.replace(models.folder(name) / "current.json")


def test_a_truncated_graph_leaves_the_old_version_serving_until_it_is_whole(server):
    old, new = two_versions(server, "torn")
    graph = server.models.folder("torn", new) / SEATED.mechanism
    whole = graph.read_bytes()
    graph.write_bytes(whole[:1000])
    force_current(server.models, "torn", new)
    eventually(lambda: server.metric("pn_load_failures_total", mechanism="torn"))
    assert server.auctions.RunAuction(request("torn")).mechanism_version == old
    assert any("truncated or altered" in line["cause"] for line in server.events("not loaded"))
    graph.write_bytes(whole)
    wait_for_rollout(server, "torn", current_version=new)


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@settings(max_examples=6)
@given(st.data())
def test_a_broken_bundle_never_replaces_a_working_one(tmp_path_factory, kind, data):
    models = Models(tmp_path_factory.mktemp("models"))
    old = promote(models, **kind)
    running = Registry(models)
    new = promote(models, **kind)
    path = data.draw(st.sampled_from(sorted(models.folder("feed", new).iterdir())))
    content = bytearray(path.read_bytes())
    at = int(data.draw(st.floats(0, 1, exclude_max=True)) * len(content))
    match data.draw(st.sampled_from(["truncate", "alter", "remove", "remove all"])):
        case "truncate":
            path.write_bytes(content[:at])
        case "alter":
            content[at] ^= 1
            path.write_bytes(content)
        case "remove":
            path.unlink()
        case _:
            shutil.rmtree(path.parent)
    running.refresh()
    for registry in running, Registry(models):
        assert registry.current("feed").version == registry.newest("feed").version == old


def test_a_bundle_that_loads_but_gives_nan_is_not_served(models):
    import onnx

    old = models.open("feed")
    graph = onnx.ModelProto.FromString(old.files[SEATED.mechanism])
    for tensor in graph.graph.initializer:
        if tensor.data_type == onnx.TensorProto.DOUBLE:
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.full(tensor.dims, np.nan), tensor.name))
    new = old.revised({SEATED.mechanism: graph.SerializeToString()})
    models.publish(new)
    force_current(models, "feed", new.version)
    assert Registry(models).current("feed").version == old.version


@pytest.mark.parametrize("damage", ["pointer", "folder"])
def test_what_is_serving_outlives_its_folder(models, damage):
    registry = Registry(models)
    bundle = registry.current("feed")
    if damage == "pointer":
        (models.folder("feed") / "current.json").write_text("{")
    else:
        shutil.rmtree(models.root)
    registry.refresh()
    assert registry.current("feed") is registry.newest("feed") is bundle


def test_an_unpromoted_or_wholly_broken_mechanism_says_so(models):
    draft = publish(models, name="draft")
    (models.folder("feed", models.current("feed")) / MANIFEST).write_text("{}")
    registry = Registry(models)
    assert registry.newest("draft").version == draft
    with pytest.raises(NotFoundError, match="no current version"):
        registry.current("draft")
    with pytest.raises(NotFoundError, match="no version that loads"):
        registry.current("feed")


def test_a_rollback_with_no_earlier_version_ends_the_canary(models):
    current, trial = models.current("feed"), publish(models)
    rollouts.set_canary(models, "feed", trial, 0.5)
    assert f"The canary {trial} is ended" in invoke(rollback, models, "feed")
    assert models.rollout("feed").pinnable == {current}
    with pytest.raises(InvalidInputError, match="no earlier promoted version"):
        invoke(rollback, models, "feed")


def test_a_rollback_passes_over_versions_that_are_gone_or_broken(models):
    good, broken, gone, current = models.current("feed"), *(promote(models) for _ in range(3))
    (models.folder("feed", broken) / MANIFEST).write_text("{}")
    for version in gone, current:
        shutil.rmtree(models.folder("feed", version))
    assert invoke(rollback, models, "feed").count("Passed over") == 2
    assert models.rollout("feed").history == [good]


def test_a_rollback_works_on_a_full_disk(models, monkeypatch):
    first, second, _ = models.current("feed"), promote(models), promote(models)
    write_through = disk.write_through

    def write_without_room(path, content, mode="wb"):
        if mode == "wb" or len(content) > path.stat().st_size:
            raise OSError(errno.ENOSPC, "No space left on device")
        write_through(path, content, mode)

    monkeypatch.setattr(disk, "write_through", write_without_room)
    for version in second, first:
        invoke(rollback, models, "feed")
        assert Registry(models).current("feed").version == version


def test_a_bundle_is_tried_again_after_a_passing_read_error(models, monkeypatch):
    registry, old, new = Registry(models), models.current("feed"), promote(models)
    read_bytes = Path.read_bytes

    def fail_on_graphs(path):
        if path.suffix == ".onnx":
            raise OSError(errno.EIO, "Input/output error")
        return read_bytes(path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", fail_on_graphs)
        registry.refresh()
    assert registry.current("feed").version == old
    eventually(lambda: registry.refresh() or registry.current("feed").version == new)


def test_newest_is_the_last_published_whatever_its_clock_said(models):
    first = models.current("feed")
    ahead, behind, copied = (
        make_bundle().revised(created_at=datetime(year, 1, 1, tzinfo=UTC))
        for year in (2099, 2001, 2000)
    )
    for bundle in ahead, behind:
        models.publish(bundle)
        assert models.resolve("feed", "newest") == bundle.version
    assert Registry(models).newest("feed").version == behind.version
    (elsewhere := Models(models.root.parent / "elsewhere")).publish(copied)
    elsewhere.folder("feed", copied.version).rename(models.folder("feed", copied.version))
    assert models.versions("feed") == [first, ahead.version, behind.version, copied.version]


def test_the_stored_order_of_publishing_stays_readable(tmp_path):
    for version in "abc":
        (tmp_path / "feed" / version).mkdir(parents=True)
    (tmp_path / "feed/published.txt").write_text("c\ngone\na\n")
    assert Models(tmp_path).versions("feed") == ["c", "a", "b"]
