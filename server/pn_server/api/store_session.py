"""What the store process does for the worker."""

import logging
import time
from collections.abc import Collection
from functools import cache

from google.protobuf.message_factory import GetMessageClass

from pn_core.bundles.models import Models
from pn_core.delivery.plan import DeliveryPlan
from pn_core.delivery.store import DeliveryStore
from pn_core.labels.store import LabelStore
from pn_server.api.delivery_reports import store_report
from pn_server.api.framing import parse
from pn_server.api.label_answers import LabelAnswers
from pn_server.api.label_imports import ReceivedImport
from pn_server.engine.registry import Registry
from pn_server.errors import UnavailableError, for_caller
from pn_server.settings import Settings
from preferencenet.v1 import auction_pb2, labels_pb2

_LABEL_METHODS = labels_pb2.DESCRIPTOR.services_by_name["LabelService"].methods_by_name


class StoreSession:
    """All of the process's threads share it. Messages come and go serialized."""

    def __init__(self, settings: Settings) -> None:
        logging.getLogger(Registry.__module__).disabled = True  # The worker logs the same news.
        self._registry, self._changes = Registry(Models(settings.models)), -1
        self._labels = LabelStore(settings.labels, create=True)
        self._delivery = DeliveryStore(settings.delivery)
        self._answers = LabelAnswers(self._labels, self._registry)
        self._imports: dict[int, ReceivedImport] = {}

    def perform(self, name: str, arguments: tuple[object, ...]) -> object:
        try:
            return getattr(self, name)(*arguments)
        except Exception as error:
            return for_caller(error).with_traceback(None)

    def forget(self) -> None:
        """No step is interrupted."""

    def answer(self, method: str, message: bytes, changes: int) -> bytes:
        """A unary method of LabelService."""
        self._follow(changes)
        request = parse(GetMessageClass(_LABEL_METHODS[method].input_type), message)
        return bytes(getattr(self._answers, method)(request).SerializeToString())

    def begin_import(self, number: int, changes: int) -> None:
        self._follow(changes)
        self._imports[number] = ReceivedImport(self._registry)

    def add_to_import(self, number: int, message: bytes) -> None:
        self._import(number).add(message)

    def store_import(self, number: int) -> bytes:
        received = self._import(number)
        self._imports.pop(number, None)  # From here on, it is stored even if its caller goes.
        return received.store(self._labels).SerializeToString()

    def drop_imports(self, up_to: int, still_open: Collection[int]) -> None:
        for number in list(self._imports):
            if number <= up_to and number not in still_open:
                self._imports.pop(number, None)

    def report(self, message: bytes, plans: list[DeliveryPlan]) -> range:
        request = parse(auction_pb2.ReportDeliveryRequest, message)
        return store_report(self._delivery, request, plans)

    def compact(self, mechanism: str) -> None:
        self._delivery.compact(mechanism, time.time())

    def _import(self, number: int) -> ReceivedImport:
        if (found := self._imports.get(number)) is None:
            raise UnavailableError("the process that uses the stores was replaced; retry")
        return found

    def _follow(self, changes: int) -> None:
        """Reads the models folder again whenever the worker has seen it change."""
        if changes > self._changes:
            self._registry.refresh()
            self._changes = changes


shared_session = cache(StoreSession)
