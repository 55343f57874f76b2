"""Headless Chromium, which reaches no host."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit

from selenium import webdriver
from selenium.webdriver.common.by import By

FLAGS = (
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync", "--disable-dev-shm-usage", "--window-size=1280,900",
    "--host-resolver-rules=MAP * ~NOTFOUND",
)  # fmt: skip


@contextmanager
def chromium():
    browser, driver = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
    assert browser and driver, "The tests need Chromium and its driver. On Debian: apt install chromium chromium-driver"
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in (*FLAGS, *["--no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


def texts(browser, selector):
    """Of the elements that are shown. It takes one round trip, where Selenium takes two for each element."""
    script = (
        "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility()).map(e => e.innerText)"
    )
    return [" ".join(text.split()) for text in browser.execute_script(script, selector)]


def click(browser, selector):
    browser.find_element(By.CSS_SELECTOR, selector).click()


@contextmanager
def phone(browser):
    metrics = {"width": 390, "height": 844, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    try:
        yield
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def off_screen(browser):
    """The texts that lie beyond the window's right edge. Only a log may scroll sideways."""
    return browser.execute_script(
        "return [...document.querySelectorAll('body *')].filter(e => e.checkVisibility())"
        ".filter(e => e.getBoundingClientRect().right > document.documentElement.clientWidth + 1)"
        ".map(e => e.outerHTML.slice(0, 80))"
    )


def faults_of(browser, site):
    """What is wrong with the open page: errors, markup from a user's text, and links that lead to no file of it."""
    links = browser.execute_script("return [...document.querySelectorAll('[href], [src]')].map(e => e.href || e.src)")
    paths = {link: Path(unquote(urlsplit(link).path)) for link in links if not link.startswith("data:")}
    dead = [link for link, path in paths.items() if not (path.is_relative_to(site) and path.is_file())]
    return [*browser.get_log("browser"), *browser.find_elements(By.TAG_NAME, "img"), *dead]
