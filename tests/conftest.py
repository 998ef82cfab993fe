import os

import pytest
from hypothesis import HealthCheck, settings

# The same examples on every run, and no deadlines: CI shares its cores.
settings.register_profile(
    "preferencenet",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("preferencenet")

# A developer's own settings must not point a test's commands at real models or labels.
for name in [name for name in os.environ if name.startswith("PN_")]:
    del os.environ[name]

pytest.register_assert_rewrite("tests.support")
