"""What the trainer and the server share: specs, bundles, auctions, regret and labels."""
