"""Both families, for both demand types and for segments with named bidders."""

_AUCTIONS = {
    "additive": {},
    "unit": {"demand": "unit", "bidders": 3, "slots": ("top", "side", "footer")},
    "supply": {"supply": (0.8, 0.2), "bidders": ("acme", "zenith", "orbit")},
}
KINDS = {
    f"{family}-{name}": {"family": family, **auction}
    for family in ("truthful", "regretnet")
    for name, auction in _AUCTIONS.items()
}
# These two also take any number of bidders. The others drop some, as those of release 0.3 do.
for kind in ("regretnet-additive", "truthful-unit"):
    KINDS[kind]["crowds"] = True
