"""Learns a preference and an auction within it, and exports them as a bundle."""

import os

# Otherwise torch sends some CUDA matrix products to Triton, which needs a C compiler. It reads
# this once, on import.
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
