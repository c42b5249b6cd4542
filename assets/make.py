"""Makes the README's pictures of the explorer and the terminal, from one response of a run.

python assets/make.py DIR [--prompt WORDS] [--response N] [--out FOLDER]

It is the test response that `forelens show` chooses. The pictures show other prompts too, so use a
run whose prompts may all be published. The browser is the Chromium on the PATH.
"""

import argparse
import io
import shutil
import tempfile
from pathlib import Path
from urllib.parse import urlencode

from playwright.sync_api import Page, sync_playwright
from rich.console import Console
from rich.terminal_theme import TerminalTheme

from analyses import Report
from analyses.report.trace_views import View, pick_views
from analyses.terminal.traces import trace_view

THEME = TerminalTheme((24, 26, 32), (226, 228, 234), [(226, 228, 234)] * 8)
TERMINAL = """<meta charset="utf-8"><body style="background:{background}">
<pre style="display:inline-block;margin:0;padding:18px 22px 0;color:{foreground};
font:14px/17px 'DejaVu Sans Mono',monospace">{code}</pre>"""


def terminal_picture(page: Page, report: Report, view: View) -> bytes:
    console = Console(record=True, width=100, file=io.StringIO(), color_system="truecolor")
    console.print(trace_view(view, report.run.meaning, report.run.opening))
    page.set_content(console.export_html(theme=THEME, code_format=TERMINAL, inline_styles=True))
    return page.locator("pre").screenshot()


def explorer_picture(page: Page, report: Report, view: View) -> bytes:
    """The reading view, open at the deciding sentence."""
    step = view["deciding"]["step"] if view["deciding"] else 0
    address = urlencode({"prompt": view["prompt"], "response": view["response"], "step": step})
    with tempfile.TemporaryDirectory() as folder:
        page.goto(f"{report.save_html(Path(folder, 'report.html')).as_uri()}#read?{address}")
        page.wait_for_selector("body[aria-busy=false]")
        return page.screenshot()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", help="the run folder")
    parser.add_argument("--prompt", help="words in the prompt, or the start of its id")
    parser.add_argument("--response", type=int, help="the response with this number")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent)
    asked = parser.parse_args()
    report = Report(asked.dir)
    [view] = pick_views(report, split="test", prompt=asked.prompt, response=asked.response)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(device_scale_factor=1.5, viewport={"width": 1200, "height": 780})
        for name, picture in ("terminal", terminal_picture), ("explorer", explorer_picture):
            (asked.out / f"{name}.png").write_bytes(picture(page, report, view))
    print(f"Prompt {view['prompt']}, response {view['response']}, in {asked.out}")


if __name__ == "__main__":
    main()
