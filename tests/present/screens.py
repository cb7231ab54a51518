"""Looking at what the browser shows."""

import io
from contextlib import contextmanager

import numpy as np
from PIL import Image


def screenshot(browser):
    """[H, W, 3] in 0..1."""
    return np.asarray(Image.open(io.BytesIO(browser.get_screenshot_as_png())).convert("RGB")) / 255


def wait_until(browser, condition):
    from selenium.webdriver.support.wait import WebDriverWait

    return WebDriverWait(browser, 60, poll_frequency=0.2).until(lambda _: condition())


def wait_for(browser, *colors, meanwhile=lambda: None):
    """The screen position of each colour, once the page shows them all."""

    def look():
        meanwhile()
        pixels = screenshot(browser)
        spots = [np.argwhere(np.abs(pixels - color).max(axis=2) < 0.1) for color in colors]
        return all(len(spot) > 30 for spot in spots) and [spot.mean(axis=0)[::-1] for spot in spots]

    return wait_until(browser, look)


@contextmanager
def screen(browser, width, height, touch=False):
    """Give the browser another screen for a while; with `touch`, a phone's."""
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": touch}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": touch})
    try:
        yield
    finally:
        browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": False})
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
