"""Looking at what the browser shows."""

import io
from contextlib import contextmanager

import numpy as np
from PIL import Image

HIDE_NOTICES = """
const style = document.head.appendChild(document.createElement("style"));
style.textContent = ".mantine-Notifications-root { display: none }";  // that WebGL runs in software
"""
# A panel slides as it unfolds, and starts to a few frames after the tap.
_WITHIN_REACH = """
const [element, done] = arguments;
const middle = ({ x, y, width, height } = element.getBoundingClientRect()) => [x + width / 2, y + height / 2];
const sliding = () => document.getAnimations().some((each) => each instanceof CSSTransition);
(async () => {
  element.scrollIntoView({ block: "nearest" });
  const place = middle();
  for (let frame = 0; frame < 6; frame++) {
    await new Promise(requestAnimationFrame);
    if (sliding() || String(middle()) !== String(place)) return false;
  }
  return element.contains(document.elementFromPoint(...place)) && place;
})().then(done);
"""


def screenshot(browser):
    """[H, W, 3] in 0..1."""
    return np.asarray(Image.open(io.BytesIO(browser.get_screenshot_as_png())).convert("RGB")) / 255


def wait_until(browser, condition):
    from selenium.webdriver.support.wait import WebDriverWait

    return WebDriverWait(browser, 60, poll_frequency=0.2).until(lambda _: condition())


def wait_for(browser, *colors, meanwhile=lambda: None, least=30):
    """The screen position of each colour, once the page shows them all."""

    def look():
        meanwhile()
        pixels = screenshot(browser)
        spots = [np.argwhere(np.abs(pixels - color).max(axis=2) < 0.1) for color in colors]
        return all(len(spot) > least for spot in spots) and [spot.mean(axis=0)[::-1] for spot in spots]

    return wait_until(browser, look)


def gesture(browser, kind, *strokes):
    """Move a pointer along each stroke, all at once."""
    from selenium.webdriver.common.actions.action_builder import ActionBuilder

    actions = ActionBuilder(browser)
    for index, (start, end) in enumerate(strokes):
        pointer = (
            actions.pointer_inputs[0] if kind == "mouse" else actions.add_pointer_input(kind, str(index))
        )
        for step, (x, y) in enumerate(np.linspace(start, end, 5).round().astype(int).tolist()):
            pointer.create_pointer_move(30, x, y)
            if step == 0:
                pointer.create_pointer_down(button=0)
        pointer.create_pointer_up(0)
    actions.perform()


@contextmanager
def screen(browser, width, height, touch=False):
    """Give the browser another screen for a while; with `touch`, a phone's."""
    if browser.name == "firefox":  # It takes touches on any screen.
        viewport = {"width": width, "height": height}
        browser.browsing_context.set_viewport(context=browser.current_window_handle, viewport=viewport)
        yield
        return
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": touch}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": touch})
    try:
        yield
    finally:
        browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": False})
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def press(browser, kind, target):
    """Click or tap a place on the screen, or the element that an XPath finds."""
    from selenium.webdriver.common.actions.action_builder import ActionBuilder

    if isinstance(target, str):
        element = wait_until(browser, lambda: browser.find_element("xpath", target))
        target = wait_until(browser, lambda: browser.execute_async_script(_WITHIN_REACH, element))
    actions = ActionBuilder(browser)
    pointer = actions.pointer_inputs[0] if kind == "mouse" else actions.add_pointer_input(kind, "0")
    pointer.create_pointer_move(0, *np.round(target).astype(int).tolist())
    pointer.create_pointer_down(button=0)
    pointer.create_pointer_up(0)
    actions.perform()


def field(browser, label):
    """The input of viser's panel that has this label."""
    xpath = f"//label[.='{label}']/following::*[self::input or self::textarea]"
    return wait_until(browser, lambda: browser.find_element("xpath", xpath))


def wait_for_text(browser, text):
    wait_until(browser, lambda: text in browser.find_element("tag name", "body").text)
