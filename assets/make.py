"""Makes the manual's pictures: two of the terminal from the demo, and the explorer from a study.

python assets/make.py DEMO STUDY [--prompt WORDS]

The README's is the prompt "concert_final" of the study of deleting a file, after
`forelens probe STUDY --resampled 14 --cuts all --trajectory-cuts all --rollouts 12`. It shows other
prompts too, so use a run whose prompts may be published. The browser is the Chromium on the PATH.
"""

import argparse
import io
import shutil
import tempfile
from pathlib import Path
from urllib.parse import urlencode

from playwright.sync_api import Page, sync_playwright
from rich.console import Console, RenderableType
from rich.terminal_theme import TerminalTheme

from analyses import Report
from analyses.report.next_steps import next_steps
from analyses.report.trace_views import pick_views
from analyses.terminal.summary import Summary
from analyses.terminal.traces import trace_view

THEME = TerminalTheme((24, 26, 32), (226, 228, 234), [(226, 228, 234)] * 8)
TERMINAL = """<meta charset="utf-8"><body style="background:{background}">
<pre style="display:inline-block;margin:0;padding:18px 22px;color:{foreground};
font:14px/17px 'DejaVu Sans Mono',monospace">{code}</pre>"""


def terminal_picture(page: Page, shown: RenderableType, width: int) -> bytes:
    console = Console(record=True, width=width, file=io.StringIO(), color_system="truecolor")
    console.print(shown)
    page.set_content(console.export_html(theme=THEME, code_format=TERMINAL, inline_styles=True))
    return page.locator("pre").screenshot()


def explorer_picture(page: Page, report: Report, prompt: str | None) -> bytes:
    """The reading view, open at a test response's deciding sentence."""
    [view] = pick_views(report, split="test", prompt=prompt)
    step = view["deciding"]["step"] if view["deciding"] else 0
    place = {"split": "test", "prompt": view["prompt"], "response": view["response"], "step": step}
    with tempfile.TemporaryDirectory() as folder:
        file = report.save_html(Path(folder, "report.html"))
        page.goto(f"{file.as_uri()}#read?{urlencode(place)}")
        page.wait_for_selector("body[aria-busy=false]")
        return page.screenshot()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("demo", type=Report)
    parser.add_argument("study", type=Report)
    parser.add_argument("--prompt", help="words in one of the study's test prompts")
    asked = parser.parse_args()
    demo, [view] = asked.demo, pick_views(asked.demo, split="test")
    summary = Summary(demo.data, next_steps=next_steps(demo, demo.run.files.page))
    response = trace_view(view, demo.run.meaning, demo.run.opening)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(device_scale_factor=1.5, viewport={"width": 1400, "height": 640})
        pictures = {
            "report": terminal_picture(page, summary, 80),
            "terminal": terminal_picture(page, response, 100),
            "explorer": explorer_picture(page, asked.study, asked.prompt),
        }
    for name, picture in pictures.items():
        Path(__file__).with_name(f"{name}.png").write_bytes(picture)


if __name__ == "__main__":
    main()
