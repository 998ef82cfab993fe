"""The truthful family: affine maximisers, strategyproof whatever their parameters."""
