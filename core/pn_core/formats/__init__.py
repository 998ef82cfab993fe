"""Auction formats. Each says what a bid is, how outcomes are billed and how regret is found."""
