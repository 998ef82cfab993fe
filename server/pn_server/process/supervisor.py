"""Starting the server: one worker in this process, or several that are replaced when they die."""

import logging
import os

from pn_server.api.security import Security
from pn_server.engine import heap
from pn_server.process.address import Address, claim
from pn_server.process.logs import configure_logs
from pn_server.process.metrics import MetricTotals, Report, serve_metrics
from pn_server.process.pool import WorkerPool
from pn_server.settings import Settings

_log = logging.getLogger(__name__)


def supervise(settings: Settings) -> None:
    heap.keep_freed_memory()
    configure_logs()
    # Each worker is meant to fill one core; BLAS would start a thread for every core in each.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    address = Address.resolve(settings.listen, "--listen")
    security = Security.load(settings, address)
    totals = MetricTotals()
    with claim(address, shared=settings.workers > 1) as address:
        fields = {"address": str(address), "workers": settings.workers}
        if settings.metrics:
            metrics_address = Address.resolve(settings.metrics, "--metrics")
            fields["metrics"] = str(serve_metrics(metrics_address, totals))
        reported: set[int] = set()

        def take(worker: int, report: Report) -> None:
            totals.add(worker, report)
            if worker not in reported:
                reported.add(worker)
                if len(reported) == settings.workers:
                    _log.info("listening", extra=fields)

        if settings.workers == 1:
            from pn_server.process.worker import serve

            serve(settings, address, security, lambda report: take(0, report))
        else:
            WorkerPool(settings, address, security, totals).run(take)
    _log.info("stopped")
