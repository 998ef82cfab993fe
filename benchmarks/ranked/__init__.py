"""What ranked auctions earn, through gRPC, on auctions that training never saw."""
