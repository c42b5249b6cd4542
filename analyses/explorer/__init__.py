"""The report as one HTML page, which holds all that it needs and asks for nothing."""

import base64
import hashlib
from importlib.resources import files

from jinja2 import Environment, PackageLoader

from analyses import findings
from analyses.figures import render
from analyses.report import Report
from analyses.trace_views import base_views, how_telling, steered_views

_UNSHOWN = ("method", "direction", "setting", "split", "low", "high", "jumps")


def page(report: Report) -> str:
    data, run = report.data, report.run
    rates = {row["prompt"]: row for row in (data["distribution"] or {}).get("per_prompt", [])}
    views = base_views(report)
    prompts = {
        prompt: {
            "id": prompt,
            "text": run.all_prompts[prompt].text,
            "rate": row["rate"],
            "responses": [],
            "steered": {},
        }
        for prompt, row in rates.items()
    }
    for view in views:
        prompts[view["prompt"]]["responses"].append(view)
    for view in steered_views(report):
        if view["response"] == 0:  # rejected candidates are ten times the text, so one for each arm
            prompts[view["prompt"]]["steered"][view["arm"]] = {
                k: v for k, v in view.items() if k not in _UNSHOWN
            }
    payload = {
        "prompts": list(prompts.values()),
        "arms": [
            {name: row[name] for name in ("arm", "method", "direction", "setting")}
            for row in data["steering"]
            if row["method"] != "unsteered"
        ],
        "opening": run.opening,
        "first": {name: max(views, key=how_telling)[name] for name in ("prompt", "response")}
        if views
        else None,
    }
    script, style = (
        files(__name__).joinpath(name).read_text("utf-8") for name in ("page.js", "page.css")
    )
    environment = Environment(
        loader=PackageLoader(__name__, "."), autoescape=True, trim_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template("page.html").render(
        data=data,
        say=findings,
        payload=payload,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=style,
        # As images, in which a browser runs nothing.
        figures={name: base64.b64encode(svg).decode() for name, svg in render(data, "svg")},
    )
