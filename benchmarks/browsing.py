"""How soon the report on a large run can be used. It needs Chromium, and no GPU."""

import shutil
import statistics
import time
from pathlib import Path

from contenders import PACKRUN, Timing, timed
from reading import write_journal

REPEATS = 3
AFTER_NEXT_FRAME = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def browse(page_file: Path, jobs: int) -> dict[str, float]:
    """In a new browser: the seconds from each action until its result is on the screen."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        actions = {
            "open": (lambda: page.goto(page_file.as_uri()), f"of {jobs:,}."),
            "sort": (lambda: page.dispatch_event("th:last-child button", "click"), "id"),
            "filter": (lambda: page.fill("#filter", "model.dropout<0.25"), f"of {jobs // 2:,}."),
        }
        seconds = {}
        for name, (act, outcome) in actions.items():
            start = time.perf_counter()
            act()
            page.locator("#jobs .note, [aria-sort]").get_by_text(outcome).first.wait_for()
            page.evaluate(AFTER_NEXT_FRAME)
            seconds[name] = time.perf_counter() - start
        return seconds


def report(folder: Path, jobs: int = 10_000) -> list[Timing]:
    write_journal(folder / "journal", jobs)
    page_file = folder / "report.html"
    command = [PACKRUN, "report", folder, "--output", page_file]
    rounds = [{"write": timed(command)[0]} | browse(page_file, jobs) for _ in range(REPEATS)]
    note = f"{jobs:,} jobs, in a page of {page_file.stat().st_size / 1e6:.1f} MB"
    return [
        Timing(name, statistics.median(each[name] for each in rounds), note=note)
        for name in rounds[0]
    ]
