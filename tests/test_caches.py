"""What tests and benchmarks keep between runs is made again once the code has changed."""

import os
import uuid

from benchmarks.training import runs
from pn_trainer import digests
from tests.support import cache


def test_the_codes_digest_follows_every_source_file(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "files", lambda package: tmp_path)
    (source := tmp_path / "deep/module.py").parent.mkdir()
    found = set()
    for text in ("a = 1", "a = 2", "a = 1"):
        source.write_text(text)
        found.add(digests.code_digest.__wrapped__())
    assert len(found) == 2


def test_a_tests_bundle_is_kept_only_for_the_same_code(monkeypatch):
    title, made = uuid.uuid4().hex, []
    for code in ("old", "old", "new"):
        monkeypatch.setattr(cache, "code_digest", lambda code=code: code)
        made.append(cache.cached_files(title, lambda: {"graph": os.urandom(8)}))
    assert made[0] == made[1] != made[2]


def test_a_benchmarks_result_is_kept_only_for_the_same_code(tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "RESULTS", tmp_path)
    found = []
    for code in ("old", "old", "new"):
        monkeypatch.setattr(runs, "code_digest", lambda code=code: code)
        found.append(runs.measure("title", {"case": os.getpid}, jobs=1, only=""))
    assert found[0] == found[1] != found[2]
