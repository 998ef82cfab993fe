"""Runs auctions on a PreferenceNet server, and collects labels for it.

    with Client("127.0.0.1:50051") as client:
        result = client.run_auction("feed", {"acme": {"women": 800_000, "men": 600_000}})
        result = client.run_auction("search", candidates=[{"bidder_id": "a", "bid_micros": 90_000}])

Requests and results are the typed messages of `preferencenet.v1`.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = [
    "AsyncClient",
    "CallError",
    "Candidate",
    "Client",
    "Impressions",
    "Tls",
    "auction_request",
    "label_for",
    "withdrawable_id",
]

if TYPE_CHECKING:
    from pn_client._async_client import AsyncClient
    from pn_client._client import Client
    from pn_client._connection import CallError, Tls
    from pn_client._requests import Candidate, Impressions, auction_request, label_for
    from pn_common.labels import withdrawable_id
else:
    _MODULES = {
        "AsyncClient": "pn_client._async_client",
        "CallError": "pn_client._connection",
        "Candidate": "pn_client._requests",
        "Client": "pn_client._client",
        "Impressions": "pn_client._requests",
        "Tls": "pn_client._connection",
        "auction_request": "pn_client._requests",
        "label_for": "pn_client._requests",
        "withdrawable_id": "pn_common.labels",
    }

    def __getattr__(name):
        # On first use, so that `pn-client --help` does not wait for gRPC to load.
        if name not in _MODULES:
            raise AttributeError(f"module 'pn_client' has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name]), name)
