"""The explorer's size against its source, and its time to open, for a study of the paper's size.

python benchmarks/explorer.py FILE BEHAVIOR [--prompts 200]

FILE is a published trajectory file, whose prompts are repeated until there are enough. Each
prompt's responses are compressed apart from the others', so the repeats cost what new ones would.
The browser is the Chromium on the PATH.
"""

import argparse
import itertools
import json
import shutil
import tempfile
import time
from pathlib import Path
from statistics import median

from playwright.sync_api import Browser, sync_playwright

from analyses import Report, import_trajectories

REPEATS = 5
VIEWS = {"overview": "", "a response": "#read", "a search of everything": "#read?q=wait"}


def enlarge(source: Path, target: Path, prompts: int) -> None:
    rows = itertools.islice(itertools.cycle(json.loads(source.read_text("utf-8"))), prompts)
    numbered = [row | {"input_prompt": f"{n} {row['input_prompt']}"} for n, row in enumerate(rows)]
    target.write_text(json.dumps(numbered), "utf-8")


def time_to_open(browser: Browser, address: str) -> tuple[float, float]:
    """Seconds until the view is drawn in a new tab: by the clock, and of the tab's CPU."""
    page = browser.new_page()
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable")
    start = time.perf_counter()
    page.goto(address)
    page.wait_for_selector("body[aria-busy=false]")
    seconds = time.perf_counter() - start
    metrics = {
        one["name"]: one["value"] for one in session.send("Performance.getMetrics")["metrics"]
    }
    page.close()
    return seconds, metrics["ProcessTime"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("behavior")
    parser.add_argument("--prompts", type=int, default=200)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        source = Path(folder, "source.json")
        enlarge(asked.file, source, asked.prompts)
        report = Report(import_trajectories(source, Path(folder, "run"), asked.behavior))
        print(f"{report.data['distribution']['responses']:,} responses, {len(report.rows):,} steps")
        start = time.process_time()
        page = report.save_html()
        print(f"written in {time.process_time() - start:.1f} s of CPU")
        print(
            f"source {source.stat().st_size / 1e6:.1f} MB, page {page.stat().st_size / 1e6:.1f} MB"
        )
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, view in VIEWS.items():
            times = [time_to_open(browser, page.as_uri() + view) for _ in range(REPEATS)]
            clock, cpu = map(median, zip(*times, strict=True))
            print(f"{name}: {clock:.2f} s by the clock, {cpu:.2f} s of CPU")


if __name__ == "__main__":
    main()
