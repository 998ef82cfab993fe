"""The side process that does the long work on the label store and the delivery store."""

from pn_server.engine.side_process import Duties

LABEL_READS, LABEL_WRITES, REPORTS = "label reads", "label writes", "delivery reports"
COMPACTIONS = "compactions"
STORE_DUTIES = Duties(
    "uses the stores",
    "pn_server.api.store_session:shared_session",
    # Writers wait for each other, and a long import must not stop an export.
    {LABEL_READS: 4, LABEL_WRITES: 4, REPORTS: 2, COMPACTIONS: 1},
    most_waiting=256,
    interrupts=False,
)
