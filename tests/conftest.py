import os
import shutil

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


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("the pages' tests need Chromium on PATH: apt-get install chromium")
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        yield browser
        browser.close()
