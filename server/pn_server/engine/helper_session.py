"""The steps of one auction inside the helper process.

The worker sees only the small parts that delivery goals need. The bids, the full result and the
work of serializing them stay here.
"""

import threading
from collections.abc import Sequence
from time import monotonic

from msgspec.structs import replace

from pn_core.auction_log.files import Packer
from pn_core.bundles.bundle import Bundle
from pn_core.bundles.loading import from_files
from pn_core.records import Request, Result
from pn_server.api.framing import parse
from pn_server.api.wire import read_request, write_result
from pn_server.engine.record import PendingRecord
from pn_server.errors import UnavailableError, for_caller
from preferencenet.v1 import auction_pb2 as pb

_KEPT_BUNDLES = 6

_bundles: dict[str, Bundle] = {}
_loading = threading.Lock()


class HelperSession:
    def __init__(self) -> None:
        self._packer = Packer()
        self._bundle: Bundle | None = None
        self._request: Request | None = None
        self._result: Result | None = None

    def perform(self, name: str, arguments: tuple[object, ...]) -> object:
        """What the step of this name gives, or its error."""
        try:
            if name != "use" and self._bundle is None:
                raise UnavailableError("the process that runs long auctions was replaced; retry")
            return getattr(self, name)(*arguments)
        except Exception as error:
            self.forget()
            return for_caller(error).with_traceback(None)

    def forget(self) -> None:
        self._bundle = self._request = self._result = None

    def use(self, version: str, files: dict[str, bytes] | None) -> bool:
        """Says whether the version is here. If not, the worker sends its files."""
        with _loading:
            if files is not None and version not in _bundles:
                if len(_bundles) >= _KEPT_BUNDLES:
                    del _bundles[next(iter(_bundles))]
                _bundles[version] = from_files(files, version)
            self._bundle = _bundles.get(version)
        return self._bundle is not None

    def read(self, message: bytes, seed: int) -> Request:
        self._request = read_request(parse(pb.RunAuctionRequest, message))
        self._request.seed = seed
        return replace(self._request, bids=[])

    def run(self, adjustments_micros: Sequence[int]) -> Result:
        assert self._bundle is not None
        assert self._request is not None
        self._request.adjustments_micros = adjustments_micros
        self._result = self._bundle.run_one(self._request)
        return replace(self._result, bidders=[], rejected_bids=[], warnings=[])

    def write(self, judged: Result, arrived_s: float, logged: bool) -> tuple[bytes, PendingRecord]:
        bundle, request, result = self._bundle, self._request, self._result
        assert bundle is not None
        assert request is not None
        assert result is not None
        self.forget()
        result.goals_met, result.preference_score = judged.goals_met, judged.preference_score
        record, response = PendingRecord(), pb.RunAuctionResponse()
        packer = self._packer if logged else None
        record.add(bundle, [request], [result], [monotonic() - arrived_s], packer)
        write_result(response, request, result)
        return response.SerializeToString(), record
