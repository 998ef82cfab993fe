"""Training many specs, on local processes or a Dask cluster, with each result kept as it comes."""

import multiprocessing
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel
from rich.console import Console
from rich.progress import Progress

from pn_common.errors import InvalidInputError, PreferenceNetError
from pn_common.processes import end_with_parent
from pn_core.bundles.models import Models
from pn_core.formats.slots.bundle import SlotsBundle
from pn_core.formats.slots.manifest import SlotsAudit, SlotsManifest
from pn_trainer.pipeline import slots_run
from pn_trainer.pipeline.checkpoint import inputs_key
from pn_trainer.pipeline.compute import share_cores
from pn_trainer.pipeline.devices import choose_device
from pn_trainer.pipeline.recipes import preference_source
from pn_trainer.pipeline.workshop import Workshop
from pn_trainer.report.progress import progress_bars
from pn_trainer.specs.slots import SlotsSpec

_ONE_AT_A_TIME = threading.Lock()
"""A run seeds torch's global generator, which the threads of a Dask worker share."""


class TrialResult(BaseModel):
    spec: SlotsSpec
    version: str
    audit: SlotsAudit
    failures: tuple[str, ...]
    seconds: float | None
    """Of training, export and audit. Absent where the run resumed from a checkpoint."""


@dataclass(frozen=True)
class Lab:
    """Where trials run, and the folder that keeps their results and bundles."""

    output: Path
    labels_url: str
    device: str
    jobs: int
    cluster: str | None

    def results(self) -> dict[str, TrialResult]:
        """All that have been saved, by the key of their inputs, oldest first."""
        paths = self.output.glob("results/*.json")
        saved = {path.stem: TrialResult.model_validate_json(path.read_bytes()) for path in paths}
        return dict(sorted(saved.items(), key=lambda item: item[1].version))

    def run(self, specs: Mapping[str, SlotsSpec]) -> tuple[dict[str, TrialResult], list[str]]:
        """Train the specs that have no result yet. Give the results by title, and any errors."""
        (self.output / "results").mkdir(parents=True, exist_ok=True)
        digests = {title: _labels_digest(spec, self.labels_url) for title, spec in specs.items()}
        keys = {title: inputs_key(spec, digests[title]) for title, spec in specs.items()}
        errors = []
        with self._alone(), progress_bars() as bars:
            saved = self.results()
            due: dict[str, str] = {}
            for title, key in keys.items():
                if key not in saved:
                    due.setdefault(key, title)
            total = len(set(keys.values()))
            task = bars.add_task("Trials", total=total, completed=total - len(due))
            with self._executor(len(due)) as executor:
                futures = {
                    executor.submit(self._trial(key, specs[title], digests[title])): key
                    for key, title in due.items()
                }
                for future in as_completed(futures):
                    key = futures[future]
                    try:
                        outcome = _summary(self._keep(key, *future.result()))
                    except Exception as error:  # One trial's failure must not cost the others.
                        outcome = (
                            str(error) if isinstance(error, PreferenceNetError) else repr(error)
                        )
                        errors.append(f"{due[key]}: {outcome}")
                    bars.console.out(f"{due[key]}: {outcome}", highlight=False)
                    bars.advance(task)
        saved = self.results()
        return {title: saved[key] for title, key in keys.items() if key in saved}, errors

    def _trial(self, key: str, spec: SlotsSpec, labels_digest: str) -> _Trial:
        scratch = None if self.cluster else self.output / "unfinished" / key
        return _Trial(spec, self.labels_url, self.device, bool(labels_digest), scratch)

    def _keep(
        self, key: str, manifest: SlotsManifest, files: dict[str, bytes], seconds: float | None
    ) -> TrialResult:
        bundle = SlotsBundle.seal(manifest, files)
        assert manifest.audit is not None
        result = TrialResult(
            spec=SlotsSpec.model_validate(manifest.spec),
            version=bundle.version,
            audit=manifest.audit,
            failures=manifest.failures,
            seconds=seconds,
        )
        Models(self.output / "models").publish(bundle)
        staged = self.output / "results" / f"{key}.part"
        staged.write_text(result.model_dump_json(indent=2), encoding="utf-8")
        staged.replace(staged.with_suffix(".json"))
        shutil.rmtree(self.output / "unfinished" / key, ignore_errors=True)
        return result

    @contextmanager
    def _alone(self) -> Iterator[None]:
        try:
            with FileLock(self.output / ".lock", blocking=False):
                yield
        except Timeout:
            raise InvalidInputError(
                f"another run is writing to {self.output}; wait for it, or choose another --output"
            ) from None

    @contextmanager
    def _executor(self, trials: int) -> Iterator[Executor]:
        if self.cluster and trials:
            from pn_trainer.research.cluster import dask_executor

            with dask_executor(self.cluster) as executor:
                yield executor
            return
        jobs = max(1, min(self.jobs, trials))
        spawn = multiprocessing.get_context("spawn")
        pool = ProcessPoolExecutor(jobs, spawn, _start_local_worker, (jobs,))
        try:
            yield pool
        finally:
            # After an interrupt, the trials under way stop too: their checkpoints are on disk.
            for process in multiprocessing.active_children():
                process.terminate()
            pool.shutdown(cancel_futures=True)


def _labels_digest(spec: SlotsSpec, labels_url: str) -> str:
    return preference_source(spec, labels_url, None).digest


def _start_local_worker(jobs: int) -> None:
    end_with_parent()
    share_cores(jobs)


@dataclass(frozen=True)
class _Trial:
    spec: SlotsSpec
    labels_url: str
    device: str
    has_stored_labels: bool
    scratch: Path | None
    """For checkpoints. A cluster's workers share no folder, so a lost trial starts again."""

    def __call__(self) -> tuple[SlotsManifest, dict[str, bytes], float | None]:
        if self.has_stored_labels and not _labels_digest(self.spec, self.labels_url):
            raise InvalidInputError(
                "the worker finds no stored labels; give --labels a store that all workers reach"
            )
        with _ONE_AT_A_TIME, tempfile.TemporaryDirectory() as temporary:
            models = Models(self.scratch or Path(temporary))
            resumed = any(models.root.glob("*/.checkpoint-*.safetensors"))
            device, started_s = choose_device(self.device), time.perf_counter()
            quiet = Progress(disable=True, console=Console(stderr=True))
            bundle = slots_run.train_slots(
                self.spec, Workshop(models, self.labels_url, device, quiet), in_range=True
            )
            seconds = None if resumed else time.perf_counter() - started_s
        return bundle.manifest, dict(bundle.files), seconds


def _summary(result: TrialResult) -> str:
    audit = result.audit
    parts = [f"revenue {audit.revenue.value:.4g}", f"regret {audit.regret.mean.value:.2g}"]
    if pca := audit.rule_pca or audit.scorer_pca:
        parts.append(f"PCA {pca.value:.2%}")
    return ", ".join(parts) + (", fails its gates" if result.failures else "")
