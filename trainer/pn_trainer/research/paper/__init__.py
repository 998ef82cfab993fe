"""The recipe of Peri, Curry, Dooley and Dickerson (NeurIPS 2021): the baseline for ours."""
