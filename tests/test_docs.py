"""The docs' examples run, with the toy model standing in for the real ones."""

import re
import runpy
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

import cli
from analyses.settings import sort_options
from tests import tiny

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("forelens ")]


@pytest.fixture
def demo(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(finished, tmp_path / "forelens-demo")


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, demo, small):
    Path("complaints.txt").write_text("\n".join(tiny.toy_prompts(30)))
    sizes = {name: value for name, value in small.items() if name != "behavior"}
    for code in blocks(page, "python"):
        code = re.sub(r'model="[^"]+"', "**SIZES", code)
        code = re.sub(r'behavior="[^"]+"', f"behavior={small['behavior']!r}", code)
        code = re.sub(r'load_model\("[^"]+"', f"load_model({small['model']!r}", code)
        names = {"SIZES": sizes}
        exec(re.sub(r"layer=\d+", "layer=1", code), names)
        assert {"study", "report", "probe"} & set(names)


@pytest.mark.parametrize("page", [p for p in PAGES if commands(p)], ids=lambda p: p.name)
def test_commands_parse(page):
    for words in commands(page):
        assert cli.build_parser()[0].parse_args(words).verb == words[0]


def test_the_tutorials_commands_run(demo, capfd):
    first, *rest = commands(ROOT / "docs" / "tutorial.md")
    assert first == ["demo"]
    for words in rest:
        assert cli.main(words) == 0, capfd.readouterr().err
    assert Path("figures/steering.pdf").exists()


def test_the_settings_file_is_valid():
    [text] = blocks(ROOT / "docs" / "reference.md", "toml")
    asked, _ = sort_options({k.replace("-", "_"): v for k, v in tomllib.loads(text).items()})
    assert asked["layers"] == (10, 14, 18)


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.name)
def test_example_scripts_run(script, demo, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [script.name, "forelens-demo"])
    runpy.run_path(script)
    assert re.search(r"MAE|Steering", capsys.readouterr().out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
    ):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
