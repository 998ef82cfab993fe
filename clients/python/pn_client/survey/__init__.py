"""A web page on which people with no knowledge of auctions answer questions."""
