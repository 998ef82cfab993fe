"""What a person can see, on a small screen or with colour blindness."""

import io
import itertools

import numpy as np
import pytest
from PIL import Image

from tests.support.bundles import make_bundle
from tests.survey.visit import PHONE, Visitor, running_survey

ZOOMED_DESKTOP = {"viewport": {"width": 640, "height": 400}, "device_scale_factor": 2}


@pytest.fixture(scope="module")
def url(site):
    bundle = make_bundle(
        name="large", scorer=False, bidders=5, slots=[f"placement {n}" for n in range(6)]
    )
    site.models.publish(bundle)
    with running_survey(site.server.address, "large") as url:
        yield url


@pytest.mark.parametrize("device", [PHONE, ZOOMED_DESKTOP])
def test_the_two_options_bars_for_a_slot_are_next_to_each_other(browser, url, device):
    visitor = Visitor(browser, url, **device)
    visitor.skip_to_questions()
    first, second = (
        [bar.bounding_box() for bar in visitor.page.locator(f'[data-option="{n}"] .bar').all()]
        for n in (1, 2)
    )
    assert len(first) == 6
    for one, other in zip(first, second, strict=True):
        assert (one["x"], one["width"]) == (other["x"], other["width"])
        assert 0 < other["y"] - one["y"] < 60
    width = visitor.page.evaluate("document.documentElement.scrollWidth")
    assert width <= device["viewport"]["width"]


def cielab(pixel):
    rgb = np.array(pixel[:3]) / 255
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    to_xyz = np.array(
        [[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]]
    )
    xyz = to_xyz @ linear / to_xyz.sum(1)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def test_every_two_colours_differ_to_a_colour_blind_eye(browser, url):
    page = Visitor(browser, url, viewport={"width": 80, "height": 10}).page
    page.evaluate(
        """document.body.innerHTML = `<svg class="bar">${[0, 1, 2, 3, 4, 5, 6, 7].map(n =>
             `<rect class="colour-${n}" x="${10 * n}" width="10" height="20"/>`).join("")}</svg>`"""
    )
    tools = page.context.new_cdp_session(page)
    for vision in ("none", "protanopia", "deuteranopia"):
        tools.send("Emulation.setEmulatedVisionDeficiency", {"type": vision})
        image = Image.open(io.BytesIO(page.screenshot()))
        colours = [cielab(image.getpixel((10 * n + 5, 8))) for n in range(8)]
        gaps = {
            pair: np.linalg.norm(colours[pair[0]] - colours[pair[1]])
            for pair in itertools.combinations(range(8), 2)
        }
        # A difference of about 2 is the least that can be seen at all.
        assert min(gaps.values()) > 20, (vision, min(gaps, key=gaps.get))
