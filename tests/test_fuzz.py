"""Damaged input gives a result or an error meant for users, and gives it quickly.

Each reader gets a hundred seeded mutations here, and `make fuzz` gives it minutes.
"""

import hashlib
import itertools
import os
import random
import re
import shutil
import time
import tomllib
from contextlib import suppress

import pytest
from google.protobuf.message import DecodeError

from pn_client.files.bid_csv import read_bid_table
from pn_client.files.bid_json import read_bid_json
from pn_client.files.label_reader import LabelFile
from pn_client.label_grid import LabelGrid
from pn_common.columns import Choices
from pn_common.errors import PreferenceNetError
from pn_common.text import read_text
from pn_core.auction_log.files import read_entries
from pn_core.auction_log.replay import Comparison, replay
from pn_core.bundles.models import Models
from pn_core.bundles.versions import MANIFEST
from pn_server.api.describe import mechanism_message
from pn_server.api.label_messages import Intake
from pn_server.api.wire import read_request, write_result
from pn_server.engine.registry import Registry
from pn_trainer.specs.reading import read_spec
from pn_trainer.traffic.log_columns import LogColumns
from pn_trainer.traffic.log_spec import first_spec
from pn_trainer.traffic.log_summary import summarise
from pn_trainer.traffic.log_survey import survey_log
from pn_trainer.traffic.outliers import cap_outliers
from preferencenet.v1 import auction_pb2, labels_pb2
from tests.support.files import CASES, read
from tests.support.labelling import ROOT, verdict
from tests.test_stored_formats import STORED

SECONDS = float(os.environ.get("FUZZ_SECONDS", 0))
MOST_CPU_S = 2
"""For one input. It is CPU time, so a busy machine does not fail it."""
MODELS = Models(STORED / "models")
FEED = MODELS.open("feed-regretnet")
MECHANISM = mechanism_message(FEED, None)
TOKENS = [
    *[
        "0",
        "-0",
        "-1",
        "1e999",
        "1e-999",
        "1e99999999",
        "9e18",
        "nan",
        "NaN",
        "inf",
        "null",
        "true",
        '""',
        "[]",
        "{}",
        "[[0,1]]",
        "1,5",
        "1.000",
        "50%",
        "$1",
        "=1+1",
        "../..",
        '"../x"',
        '"',
        "'",
        ",",
        ";",
        "#",
        "\\u0000",
        "\\ud800",
        "٣",
        "²",
        "\ufeff",
        "fair",
        "women",
        "a_0_0",
    ],
    *("", "\n", "\r", "\t", "\0", "9" * 20, "9" * 5000, "[" * 2000, "x" * 200_000),
]


def mutated(content, rng):
    for _ in range(rng.choice([1, 1, 2, 4])):
        words = [*re.finditer(rb'"[^"]*"|[\w.%-]+', content), *re.finditer(rb"\[[^][]*\]", content)]
        start = rng.randrange(len(content) + 1)
        end = start + rng.choice([0, 1, 1, 8])
        if words and rng.random() < 0.7:
            start, end = rng.choice(words).span()
        pieces = [rng.choice(TOKENS).encode()] * 3 + [rng.randbytes(1), content[start:end] * 2]
        pieces += [rng.choice(words).group()] if words else []
        content = content[:start] + rng.choice(pieces) + content[end:]
    return content


def mutated_message(message, rng):
    """With some fields at extremes, and sometimes damaged bytes as well."""
    message = type(message).FromString(message.SerializeToString())
    extremes = [0, 1, -1, 3, 2**31 - 1, 2**53 + 1, 2**63 - 1, -(2**63), 2**64 - 1, 1e308, 0.5]
    extremes += [float("nan"), float("inf"), True, *TOKENS[-30:]]

    def shake(part):
        field = rng.choice(part.DESCRIPTOR.fields)
        value = getattr(part, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            value[rng.choice(["women", "men", "", "other"])] = rng.choice(extremes)
        elif field.message_type and field.is_repeated:
            shake(rng.choice([*value, None]) or value.add())
        elif field.message_type:
            shake(value)
        elif field.is_repeated:
            value[rng.randrange(5) : rng.randrange(5)] = [rng.choice(extremes)]
        else:
            setattr(part, field.name, rng.choice(extremes))

    for _ in range(rng.randrange(12)):
        with suppress(TypeError, ValueError, OverflowError):
            shake(message)
    content = message.SerializeToString()
    return mutated(content, rng) if rng.random() < 0.3 else content


def auction_request(path):
    with suppress(DecodeError):
        request = read_request(auction_pb2.RunAuctionRequest.FromString(path.read_bytes()))
        result = FEED.run_one(request)
        write_result(auction_pb2.RunAuctionResponse(), request, result)
        bids = {bid.bidder_id: bid.price_micros for bid in request.bids}
        for award in result.awards:
            floor = request.floor_micros.get(award.slot_id, 0)
            assert floor <= award.price_micros <= bids[award.bidder_id][award.slot_id]


def label_request(path):
    with suppress(DecodeError):
        label = labels_pb2.Label.FromString(path.read_bytes())
        Intake(FEED.grid).labels([label])
        matched = Intake(FEED.grid).allocations([label.a])
        assert 0 <= FEED.score(matched.shares, matched.eligible) <= 1


def manifest(path):
    """Under the name that its hash gives it, or no field would be read."""
    home = path.with_name("models")
    shutil.rmtree(home, ignore_errors=True)
    version = f"1-{hashlib.sha256(path.read_bytes()).hexdigest()[:12]}"
    folder = home / FEED.name / version
    shutil.copytree(MODELS.folder(FEED.name, FEED.version), folder, copy_function=os.symlink)
    path.replace(folder / MANIFEST)
    mechanism_message(Registry(Models(home)).stored(FEED.name, version), None)


def rollout(path):
    home = path.with_name("models") / FEED.name
    home.mkdir(parents=True, exist_ok=True)
    path.replace(home / "current.json")
    assert not Registry(Models(home.parent)).routes


def auction_log(path):
    for replayed in replay(read_entries(path), MODELS, None):
        Comparison().add(replayed)


def example(name):
    return (ROOT / "examples" / name).read_bytes()


def case(name):
    return (CASES / name).read_bytes()


def label_file(path):
    list(LabelFile(path, LabelGrid.of(MECHANISM)))


def bid_table(mechanism):
    return lambda path: read_bid_table(path, read_text(path), mechanism, Choices())


def bid_json(path):
    read_bid_json(path, read_text(path))


def bid_log(path):
    """As `pn-trainer inspect --spec` reads it. Whatever is read must be fit to train on."""
    survey = survey_log(path, LogColumns())
    keys = {"attributes": survey.attributes, "context": survey.context}
    log, _ = cap_outliers(read(path, survey.slots, keys=keys))
    for numbers in (log.bid_micros, log.quality, log.floor_micros, log.floors_micros):
        assert ((numbers >= 0) & (numbers < float("inf"))).all()
    summarise(log, survey.slots)
    tomllib.loads(first_spec("fuzz", str(path), LogColumns(), survey, log))


BIDS = b"auction,bidder,slot,bid,floor\n1,acme,women,0.9,0.1\n1,zenith,men,1.25,\n2,acme,men,3,0\n"
CANDIDATES = b"""auction,time,bidder,bid_cents,quality,floor,cur,segment,positions,page,category
1,2026-03-01T10:00:00Z,acme,90,0.03,0.1,USD,women,2,home,job
1,2026-03-01T10:00:00Z,zenith,125,2%,0.1,USD,women,2,home,car
2,2026-03-01T10:00:07Z,nadir,"1,300.5",0.01,0.2,USD,men,0,cart,job
"""
DATED = b"""Currency: USD
auction,date,time,bidder,slot,bid
1,3/15/2026,2:05:09 PM GMT+5:30,acme,women,0.9
2,3/15/2026,20260315140509,acme,men,1
"""
RANKED_JSON = b"""{"request_id": 1, "floor": 0.1, "context": {"page": "home"}, "segment": "men",
"candidates": [{"bidder": "acme", "bid": 0.9, "quality": 0.03, "attributes": {"category": 5}}]}"""
LABEL_STUDIO = b"""[{"id": 1, "data": {"a_1_women": 0.7, "a_1_men": 0.7}, "annotations": [{"id": 2,
"completed_by": 3, "result": [{"from_name": "choice", "value": {"choices": ["Fair"]}}]}]}]"""
SEARCH = auction_pb2.Mechanism(
    currency="USD",
    format=auction_pb2.FORMAT_RANKED,
    ranked={"attributes": ["category"], "context": ["page"], "segments": ["women", "men"]},
)
READERS = {
    "auction request": (auction_request, read_bid_json(ROOT, example("bids.json").decode())[0][0]),
    "label request": (label_request, verdict("id", labeller_id="example")),
    "label file": (label_file, example("labels.csv")),
    "Label Studio JSON": (label_file, LABEL_STUDIO),
    **{
        f"{tool} export": (label_file, case(f"labels-{tool}.csv"))
        for tool in ("label-studio", "mturk", "qualtrics", "forms-time")
    },
    "bid table": (bid_table(MECHANISM), BIDS),
    "candidate table": (bid_table(SEARCH), CANDIDATES),
    "bid JSON": (bid_json, example("bids.json")),
    "candidate JSON": (bid_json, RANKED_JSON),
    "bid log": (bid_log, BIDS),
    "ranked bid log": (bid_log, CANDIDATES),
    "bid log with written times": (bid_log, DATED),
    "bid table with written times": (bid_table(MECHANISM), DATED),
    **{
        name: (bid_log, case(name))
        for name in ("log.csv.gz", "log.jsonl", "log.parquet", "log.xlsx")
    },
    "spec": (read_spec, example("feed-regretnet.toml")),
    "manifest": (manifest, FEED.files[MANIFEST]),
    "rollout": (rollout, (MODELS.folder(FEED.name) / "current.json").read_bytes()),
    "auction log": (auction_log, next(STORED.glob("auctions/*")).read_bytes().splitlines(True)[0]),
}


@pytest.mark.parametrize("name", READERS)
def test_a_reader_survives(name, tmp_path):
    reader, sound = READERS[name]
    mutate = mutated if isinstance(sound, bytes) else mutated_message
    path, until_s, accepted = tmp_path / "input", time.monotonic() + SECONDS, 0
    # The sound input must be read, and reading it keeps first imports out of the time limit.
    path.write_bytes(sound if isinstance(sound, bytes) else sound.SerializeToString())
    reader(path)
    for seed in itertools.count():
        if seed >= 100 and time.monotonic() > until_s:
            break
        path.write_bytes(mutate(sound, random.Random(seed)))
        started_s = time.process_time()
        try:
            reader(path)
            accepted += 1
        except PreferenceNetError:
            pass
        except Exception as error:
            error.add_note(f"from seed {seed}")
            raise
        assert time.process_time() < started_s + MOST_CPU_S, f"seed {seed} is slow"
    print(f"{name}: {seed:,} inputs, {accepted:,} accepted")


@pytest.mark.parametrize("value", [b"[" * 2000, b"9" * 5000], ids=["deep", "long"])
@pytest.mark.parametrize(("name", "start"), [("spec", b"name = "), ("manifest", b'{"spec": ')])
def test_a_value_beyond_pythons_limits_is_refused(name, start, value, tmp_path):
    (tmp_path / "input").write_bytes(start + value)
    with pytest.raises(PreferenceNetError, match=r"not valid TOML|not a bundle's manifest"):
        READERS[name][0](tmp_path / "input")


@pytest.mark.parametrize("name", [rb"../current.json", rb"/etc/hostname", rb"a\u0000b", b".."])
def test_a_manifest_names_only_files_of_its_own_folder(name, tmp_path):
    (tmp_path / "input").write_bytes(FEED.files[MANIFEST].replace(b"record.json", name))
    with pytest.raises(PreferenceNetError, match="outside the bundle"):
        manifest(tmp_path / "input")
