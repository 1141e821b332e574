"""How quickly a report's Gantt chart answers with 20,000 tasks, and with 2,000 in turns. It needs ``chromium``.

An action is timed within the page, from its event until the browser has drawn the next frame. So no time is below that
of one frame, 17 ms.
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from harness import ROUNDS, Target, judge, print_machine
from playwright.sync_api import Browser, Page, sync_playwright

import hesched as hs

LARGE, SMALL = 20_000, 2_000
ACTIONS = {
    "select": "press('ArrowDown')",
    "step back": "press('b')",
    "zoom": "press('+')",
    "find": "set('find', 't1', 'input')",
    "side by side": "set('beside', 'cpop', 'change')",
}
TIMED = """async () => {
  const byId = (id) => document.getElementById(id);
  const press = (key) => byId("chart").dispatchEvent(new KeyboardEvent("keydown", { key }));
  const set = (id, value, event) => Object.assign(byId(id), { value }).dispatchEvent(new Event(event));
  const drawn = () => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
  set("find", "", "input");
  set("beside", "", "change");
  ["Escape", "0", "b"].forEach(press);
  await drawn();
  const start = performance.now();
  %s;
  await drawn();
  return performance.now() - start;
}"""
TARGETS = [Target(f"Milliseconds for {name!r} with {LARGE:,} tasks", "<=", 300) for name in ACTIONS]


def opened(browser: Browser, folder: Path, tasks: int) -> Page:
    comparison, path = hs.compare(hs.generate("layered", tasks=tasks), "heft,cpop"), folder / f"{tasks}.html"
    start = time.perf_counter()
    hs.write_report(comparison, path)
    written, page = time.perf_counter(), browser.new_page(viewport={"width": 1200, "height": 1000})
    page.goto(path.as_uri())
    print(
        f"  {tasks:,} tasks: {path.stat().st_size / 1e6:.1f} MB, written in {written - start:.1f} s "
        f"and opened in {time.perf_counter() - written:.1f} s"
    )
    page.select_option("#scheduler", "heft")
    page.locator("#chart").scroll_into_view_if_needed()
    return page


def milliseconds(name: str, pages: list[Page]) -> float:
    rounds = [[page.evaluate(TIMED % ACTIONS[name]) for page in pages] for _ in range(ROUNDS)]
    large, small = map(statistics.median, zip(*rounds, strict=True))
    print(f"  {name:14} {large:6.0f} ms, {large / small:4.1f}x its time with {SMALL:,} tasks")
    return large


if __name__ == "__main__":
    print_machine()
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium") or sys.exit("no chromium"))
        both = [opened(chromium, Path(folder), tasks) for tasks in (LARGE, SMALL)]
        figures = [milliseconds(name, both) for name in ACTIONS]
    judge(TARGETS, [figures])
