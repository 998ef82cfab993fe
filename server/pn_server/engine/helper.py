"""Running long auctions in a side process, the helper."""

from pn_common.errors import PreferenceNetError
from pn_core.records import Request
from pn_server.engine.jobs import Auction
from pn_server.engine.reader import LOOP_US
from pn_server.engine.record import PendingRecord
from pn_server.engine.recorder import Recorder
from pn_server.engine.side_process import Duties, SideProcess

_LARGE = "large auctions"
_THOROUGH = "thorough checks"
_LARGE_THOROUGH = "thorough checks of large auctions"
_DUTIES = Duties(
    "runs long auctions",
    "pn_server.engine.helper_session:HelperSession",
    {_LARGE: 1, _LARGE_THOROUGH: 1, _THOROUGH: 2},
    most_waiting=64,
    interrupts=True,
)


class Helper:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._process = recorder, SideProcess(_DUTIES)

    async def run(self, auction: Auction, record: PendingRecord) -> bytes:
        """Give an auction's serialized response, and add it to `record`. Cancelling stops it."""
        bundle, job = auction.bundle, auction.job
        kind = _LARGE
        if bundle.is_slow(auction.request):
            kind = _LARGE_THOROUGH if auction.cost_us > LOOP_US else _THOROUGH
        # The request is read again there. Until then, only its bytes need to take up memory.
        message, seed = job.messages[auction.position], auction.request.seed
        auction.request = Request(bundle.name, [], seed)
        async with self._process.turn(kind) as step:
            try:
                if not await step("use", bundle.version, None):
                    # The files go from memory: the folder may have changed or gone.
                    await step("use", bundle.version, dict(bundle.files))
                request = await step("read", message, seed)
                self._recorder.steer(bundle, [request])
                result = await step("run", request.adjustments_micros)
            except PreferenceNetError as error:
                self._recorder.count_error(bundle, "served", error)
                raise
            own = PendingRecord()
            self._recorder.judge(own, bundle, [request], [result])
            reply, written = await step("write", result, job.arrived_s, bool(self._recorder.packer))
        record.extend(own)
        record.extend(written)
        return bytes(reply)

    def close(self) -> None:
        self._process.close()
