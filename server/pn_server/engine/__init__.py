"""Running auctions: admission, batching, the registry and recording."""
