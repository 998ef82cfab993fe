"""The regretnet family: a network trained to keep regret within a budget."""
