"""All of an auction's randomness, as fixed hashes of its seed.

Logged auctions must replay in later releases, so nothing here may change, and no library's
generator is used. Each purpose hashes its own tag, which makes the purposes independent.
The seed is hashed as 8 little-endian bytes.
"""

from hashlib import blake2s, shake_128

SEEDS = 2**64


def seat_rank(seed: int, bidder_id: str) -> bytes:
    """Bidders take seats, and win ties, in the order of this: BLAKE2s("seat", seed, id)."""
    return blake2s(b"seat" + seed.to_bytes(8, "little") + bidder_id.encode()).digest()


def draw_bytes(seed: int, count: int) -> bytes:
    """The first bytes of SHAKE-128("draw", seed), which decide the awards."""
    return shake_128(b"draw" + seed.to_bytes(8, "little")).digest(count)


def traffic_point(seed: int) -> float:
    """A point in [0, 1) from SHAKE-128("traffic", seed). Under its share, a canary answers."""
    digest = shake_128(b"traffic" + seed.to_bytes(8, "little")).digest(6)
    return int.from_bytes(digest, "little") / 2**48
