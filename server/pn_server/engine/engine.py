"""Running the queued auctions a slice at a time, and answering each call once it is recorded."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Coroutine, Sequence
from functools import partial
from time import monotonic, thread_time
from typing import Any

from pn_common.errors import InvalidInputError, PreferenceNetError
from pn_core.bundles.bundle import Bundle
from pn_core.records import Result, ResultOrError
from pn_server.api.transport import Transport
from pn_server.api.wire import write_result
from pn_server.engine.helper import Helper
from pn_server.engine.jobs import BYTE_US, MESSAGE_US, Auction, Job
from pn_server.engine.memory import SMALL_BYTES, Memory
from pn_server.engine.pacer import Pacer
from pn_server.engine.queues import Queue, Queues
from pn_server.engine.reader import Reader, Unloaded
from pn_server.engine.record import PendingRecord
from pn_server.engine.recorder import Recorder
from pn_server.engine.shadows import Shadows
from pn_server.errors import ExpiredError, OverloadedError, for_caller
from pn_server.settings import MAX_ANSWER_BYTES
from preferencenet.v1 import auction_pb2 as pb

_STREAM_PART_BYTES = 2**20
"""A patient job is answered as soon as it has this much to send."""
_ERROR_US = 80.0
"""Wording an error, which may mean finding the nearest name."""
_HANDOVER_US = 200.0
"""What it costs the event loop to have a thread or the helper do a step."""


class Engine:
    """Computes on the event loop, because handing a slice to a thread costs more than the slice.

    An auction too long for a slice goes to the helper process instead.
    """

    def __init__(
        self,
        reader: Reader,
        recorder: Recorder,
        queues: Queues,
        memory: Memory,
        transport: Transport,
    ) -> None:
        self._reader, self._recorder = reader, recorder
        self.queues, self.memory = queues, memory
        self.helper = Helper(recorder)
        self._shadows = Shadows(recorder)
        self.pacer = Pacer(transport, self._compute, queues)

    def submit(self, job: Job) -> None:
        """Queue a job, or raise OverloadedError."""
        is_large = job.unread_bytes > SMALL_BYTES
        if is_large and not job.is_patient:
            self.memory.require_room()
        self.queues.admit(job)
        if is_large:
            self._hold(job, job.unread_bytes)
        self.pacer.wake()

    def cancel(self, job: Job) -> None:
        """Stop working for a caller that has gone. Nothing of the job is recorded."""
        if not job.is_over:
            self._recorder.meter.add("pn_expired_auctions", (), len(job.messages))
            self._refuse(job, ExpiredError())

    def _compute(self, slice_us: float) -> bool:
        """Run one slice, and say whether there was anything to run."""
        queue = self.queues.next_turn(slice_us)
        if queue is None:
            return self._shadows.run_some()
        jobs: list[Job] = []
        try:
            self._run_slice(queue, jobs, queue.room_us(slice_us))
        except Exception as error:  # A bug must not leave its callers waiting.
            refusal = for_caller(error)
            for job in jobs:
                self._refuse(job, refusal)
        for job in queue.overdue():
            self._refuse(job, queue.refusal())
        return True

    def _run_slice(self, queue: Queue, jobs: list[Job], slice_us: float) -> None:
        """Concurrent calls are run together. Those that end here also share one log write."""
        groups: dict[Bundle, list[Auction]] = {}
        room_us = slice_us
        now_s, cpu_s = monotonic(), thread_time()
        while queue.has_call_within(room_us if jobs else math.inf):
            job = queue.pop()
            if job.is_over or job.deadline_s <= now_s:
                self.cancel(job)
            else:
                jobs.append(job)
                room_us -= self._take(job, queue, room_us, groups)
        ran = [
            (bundle, group, self._recorder.run(bundle, [auction.request for auction in group]))
            for bundle, group in groups.items()
        ]
        now_s, shared = monotonic(), PendingRecord()
        for job in jobs:
            if job.deadline_s <= now_s:
                self.cancel(job)
        for bundle, group, answers in ran:
            self._sort_out(bundle, group, answers, shared)
        whole = []
        for job in jobs:
            if job.record is not None:
                self._go_on(job)
            elif not job.is_over:
                whole.append(job)
        self._commit(shared, whole)
        if (estimate_us := slice_us - room_us) > slice_us / 2:  # A short one is mostly overhead.
            queue.slowness.note(estimate_us, (thread_time() - cpu_s) * 1e6)

    def _take(
        self, job: Job, queue: Queue, room_us: float, groups: dict[Bundle, list[Auction]]
    ) -> float:
        """Move a job's next auctions into the slice, and give what that is expected to cost."""
        messages, start, read = job.messages, job.position, self._reader.read
        loop_us = self._reader.loop_us
        spent_us = by_size_us = next_scale = 0.0
        for position in range(start, len(messages)):
            size = len(messages[position])
            size_us = MESSAGE_US + size * BYTE_US
            if position > start and spent_us + size_us * job.scale > room_us:
                break
            try:
                auction = job.next_auction or read(job, position, size_us)
            except Unloaded as version:
                self._wait_for(job, self._reader.load(job, *version.args))
                spent_us += size_us + _HANDOVER_US
                break
            except PreferenceNetError as error:
                job.fail(position, error)
                spent_us += size_us + _ERROR_US
            else:
                cost_us, job.next_auction = auction.cost_us, None
                if cost_us > loop_us or auction.bundle.is_slow(auction.request):
                    self._wait_for(job, self._run_apart(auction))
                    spent_us, next_scale = spent_us + size_us + _HANDOVER_US, 1.0
                    break
                if cost_us > queue.largest_us or (spent_us and spent_us + cost_us > loop_us):
                    next_scale = cost_us / size_us
                    # A large request is read again later, since once read it takes much memory.
                    job.next_auction = auction if size <= SMALL_BYTES else None
                    spent_us += size_us
                    break
                groups.setdefault(auction.bundle, []).append(auction)
                spent_us += cost_us
            by_size_us += size_us
            job.position += 1
            job.unread_bytes -= size
        if job.position < len(messages):
            job.record = job.record or PendingRecord()
            job.scale = next_scale or (spent_us / by_size_us if by_size_us else job.scale)
            job.is_admitted = start > 0 or job.task is not None
        return spent_us

    def _sort_out(
        self,
        bundle: Bundle,
        group: list[Auction],
        answers: Sequence[ResultOrError],
        shared: PendingRecord,
    ) -> None:
        """Give each error to its job, and each result to the record that it belongs in."""
        by_record: defaultdict[PendingRecord, tuple[list[Auction], list[Result]]]
        by_record = defaultdict(lambda: ([], []))
        for auction, answer in zip(group, answers, strict=True):
            job = auction.job
            if not isinstance(answer, Result):
                self._recorder.count_error(bundle, "served", answer)
                job.fail(auction.position, answer)
            elif not job.is_over:
                auctions, results = by_record[job.record or shared]
                auctions.append(auction)
                results.append(answer)
        for record, (auctions, results) in by_record.items():
            self._write(record, bundle, auctions, results)

    def _write(
        self,
        record: PendingRecord,
        bundle: Bundle,
        auctions: Sequence[Auction],
        results: Sequence[Result],
    ) -> None:
        requests, now_s = [auction.request for auction in auctions], monotonic()
        waits_s = [now_s - auction.job.arrived_s for auction in auctions]
        self._recorder.judge(record, bundle, requests, results)
        record.add(bundle, requests, results, waits_s, self._recorder.packer)
        response = pb.RunAuctionResponse()
        for auction, result in zip(auctions, results, strict=True):
            job = auction.job
            response.Clear()
            write_result(response, auction.request, result)
            job.replies[auction.position] = reply = response.SerializeToString()
            job.answer_bytes += len(reply)
        self._shadows.add(auctions)

    async def _run_apart(self, auction: Auction) -> None:
        job, position = auction.job, auction.position
        assert job.record is not None
        try:
            job.replies[position] = reply = await self.helper.run(auction, job.record)
            job.answer_bytes += len(reply)
        except PreferenceNetError as error:
            job.fail(position, error)
        job.position += 1
        job.unread_bytes -= len(job.messages[position])
        if auction.shadow:
            self._recorder.meter.add("pn_shadow_dropped", ())

    def _wait_for(self, job: Job, step: Coroutine[Any, Any, None]) -> None:
        def go_on(task: asyncio.Task[None]) -> None:
            job.task = None
            if task.cancelled():
                return
            if isinstance(error := task.exception(), Exception):
                self._refuse(job, for_caller(error))
            self._go_on(job)
            self.pacer.wake()

        job.task = asyncio.create_task(step)
        job.task.add_done_callback(go_on)

    def _go_on(self, job: Job) -> None:
        """After a step of a job that takes several: answer it, refuse it, or queue the rest."""
        if job.is_over or job.task:
            return
        assert job.record is not None
        grown_bytes = job.answer_bytes + sum(map(len, job.record.frames)) - job.counted_bytes
        job.counted_bytes += grown_bytes
        self._hold(job, grown_bytes)
        if job.is_late(monotonic()):
            self.cancel(job)
        elif job.answer_bytes > MAX_ANSWER_BYTES and not job.is_patient:
            message = f"the answer is over the limit of {MAX_ANSWER_BYTES >> 20} MiB"
            self._refuse(job, InvalidInputError(f"{message}; send fewer auctions in a batch"))
        elif job.position == len(job.messages) or (
            job.is_patient and job.answer_bytes > _STREAM_PART_BYTES
        ):
            self._commit(job.record, [job])
        elif job.counted_bytes > SMALL_BYTES and self.memory.is_overfull and not job.is_patient:
            self._refuse(job, self.memory.refusal())
        elif job.is_admitted:
            job.pack()
            self.queues.resume(job)
        else:  # It was admitted by its size, and its real cost has only now been seen.
            job.is_admitted = True
            try:
                self.queues.admit(job)
            except OverloadedError as error:
                self._refuse(job, error)

    def _commit(self, record: PendingRecord, jobs: list[Job]) -> None:
        deadline_s = math.inf
        for job in jobs:
            job.is_over = True
            if job.deadline_s < deadline_s:
                deadline_s = job.deadline_s
        self._recorder.commit(record, deadline_s, partial(self._answer, jobs))

    def _answer(self, jobs: list[Job]) -> None:
        for job in jobs:
            self.memory.held_bytes -= job.held_bytes
            job.finish()

    def _refuse(self, job: Job, error: PreferenceNetError) -> None:
        if job.is_over:
            return
        job.is_over, job.next_auction = True, None
        self.memory.held_bytes -= job.held_bytes
        if job.task:
            job.task.cancel()
        job.refuse(error)

    def _hold(self, job: Job, size_bytes: int) -> None:
        job.held_bytes += size_bytes
        self.memory.held_bytes += size_bytes
