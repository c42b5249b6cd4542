"""Makes the README's pictures from a run: `python assets/make.py forelens-demo`.

The terminal's own output is photographed with the Chromium on the PATH.
"""

import io
import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright
from rich.console import Console, Group
from rich.terminal_theme import TerminalTheme

from analyses import Report
from analyses.terminal.steering_tables import steering
from analyses.terminal.traces import trace_view
from analyses.trace_views import pick_views

HERE = Path(__file__).parent
THEME = TerminalTheme((24, 26, 32), (226, 228, 234), [(226, 228, 234)] * 8)
PAGE = """<meta charset="utf-8"><pre style="display:inline-block;margin:0;padding:18px 22px 0;
color:{foreground};background:{background};
font:14px/17px 'DejaVu Sans Mono',monospace">{code}</pre>"""


def photograph(page, renderable, path):
    console = Console(record=True, width=80, file=io.StringIO(), color_system="truecolor")
    console.print(renderable)
    page.set_content(console.export_html(theme=THEME, code_format=PAGE, inline_styles=True))
    page.locator("pre").screenshot(path=path)


def main(folder):
    report = Report(folder)
    [view] = pick_views(report)
    trace = trace_view(view, report.run.meaning, report.run.opening)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(device_scale_factor=1.5, viewport={"width": 1200, "height": 760})
        photograph(page, Group(trace, next(steering(report.data))), HERE / "terminal.png")


if __name__ == "__main__":
    main(sys.argv[1])
