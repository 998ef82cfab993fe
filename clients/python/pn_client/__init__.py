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
]

if TYPE_CHECKING:
    from pn_client._async_client import AsyncClient
    from pn_client._client import Client
    from pn_client._connection import CallError, Tls
    from pn_client._requests import Candidate, Impressions, auction_request, label_for
else:
    _MODULES = {
        "AsyncClient": "_async_client",
        "CallError": "_connection",
        "Candidate": "_requests",
        "Client": "_client",
        "Impressions": "_requests",
        "Tls": "_connection",
        "auction_request": "_requests",
        "label_for": "_requests",
    }

    def __getattr__(name):
        # On first use, so that `pn-client --help` does not wait for gRPC to load.
        if name not in _MODULES:
            raise AttributeError(f"module 'pn_client' has no attribute {name!r}")
        return getattr(importlib.import_module(f"pn_client.{_MODULES[name]}"), name)
