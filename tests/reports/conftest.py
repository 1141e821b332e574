"""A real browser, on pages opened from the disk."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import hesched as hs
from tests.support.problems import HEFT_PAPER

_OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


# Playwright keeps an event loop running in this thread, which must end before tests that start their own.
@pytest.fixture(scope="package")
def browser():
    found = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if found is None:
        give_up = pytest.fail if os.environ.get("HESCHED_REQUIRE_BROWSER") else pytest.skip
        give_up("no chromium on PATH to test the report in; on Debian, apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=_OFFLINE)


@pytest.fixture(scope="package")
def context(browser):
    """A tab in it opens sooner than one with a profile of its own."""
    return browser.new_context(viewport={"width": 1200, "height": 1000})


@pytest.fixture(scope="package")
def paper_report(tmp_path_factory):
    """Of the HEFT paper's graph. Its schedulers are heft, cpop and fastest, in that order."""
    path = tmp_path_factory.mktemp("paper") / "report.html"
    hs.write_report(hs.compare(hs.load_problem(HEFT_PAPER), "cpop,heft"), path)
    return path


@pytest.fixture
def paper(opened, paper_report):
    return opened(paper_report)


@pytest.fixture
def opened(context):
    """Opens a report, or writes and opens a subject's. Afterwards: it asked for nothing, and nothing went wrong."""
    page, troubles, requests = context.new_page(), [], []
    reports = set()
    page.on("console", lambda message: troubles.append(message.text))
    page.on("pageerror", lambda error: troubles.append(error.message))
    page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: requests.append(request.url))

    def open_report(subject, address=""):
        path = Path(subject if str(subject).endswith(".html") else "opened.html").resolve()
        if path.name == "opened.html":
            hs.write_report(subject, path)
        reports.add(path.as_uri())
        page.goto(path.as_uri() + address)
        return page

    yield open_report
    page.close()
    assert troubles == []
    assert [url for url in requests if not url.startswith("data:") and url not in reports] == []
