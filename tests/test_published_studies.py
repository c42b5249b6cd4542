"""The published figures are those that the published files give, and the files are enough."""

import json
import sys
from importlib import import_module
from pathlib import Path

import pytest

from analyses import Run, Study
from analyses.report.findings import find
from analyses.report.verdict import verdict

BENCHMARKS = str(Path(__file__).parents[1] / "benchmarks")


@pytest.fixture(scope="module")
def scripts():
    sys.path.insert(0, BENCHMARKS)
    yield tuple(map(import_module, ("figures", "study", "published")))
    sys.path.remove(BENCHMARKS)


def test_the_readme_and_the_manual_hold_the_recomputed_figures(scripts):
    figures, *_ = scripts
    studies = figures.published_studies()
    for page in figures.PAGES:
        text = page.read_text("utf-8")
        assert figures.BLOCK.search(text) and figures.with_figures(text, studies) == text


def test_no_prompt_is_published(scripts):
    paths = list(scripts[0].ASSETS.glob("*/*.jsonl"))
    assert len(paths) >= 6
    for path in paths:
        assert not any(json.loads(line).get("prompt_ids") for line in path.open(encoding="utf-8"))


def test_a_study_goes_on_from_its_files_and_they_give_its_report(scripts, small, tmp_path):
    figures, script, files = scripts
    arms = ["fpcg-reasoning", "fpcg-detection", "vector"]
    settings = small | {
        "test": 12,
        "layers": [1, 2],
        "pool": "asked",
        "multipliers": [0.5],
        "arms": arms,
    }
    (folder := tmp_path / "published").mkdir()
    lines = (f"{name} = {json.dumps(value)}" for name, value in settings.items())
    (folder / "study.toml").write_text("\n".join(lines))
    published, first = (
        files.Published(folder),
        Study(tmp_path / "first", **settings | {"rollouts": 0}),
    )
    script.save_probes(published, tmp_path / "first")
    published.save_samples(Run(tmp_path / "first"))
    training = (folder / "training.jsonl").rename(tmp_path / "training.jsonl")
    published.write_json("splits.json", first.work.run.manifest.splits.model_dump())
    unfinished = figures.StudyFigures(folder, "goes up")
    assert "Not finished" in unfinished.resampled() and "Not finished" in unfinished.steering()

    script.restore(published, tmp_path / "second", None)
    script.finish(published, tmp_path / "second")
    assert not Run(tmp_path / "second").stored_traces("train")

    # A folder with fewer samples takes none away, and one with other responses is refused.
    training.rename(folder / training.name)
    whole = {path.name: path.read_bytes() for path in folder.glob("*.json*")}
    published.save_samples(Run(tmp_path / "first"))
    Study(tmp_path / "other", **settings | {"temperature": 0.5}).traces("test")
    with pytest.raises(SystemExit, match="other responses"):
        published.save_samples(Run(tmp_path / "other"))
    assert {path.name: path.read_bytes() for path in folder.glob("*.json*")} == whole
    script.restore(published, tmp_path / "third", None)
    keys = ({t.key for t in Run(tmp_path / name).stored("traces")} for name in ("first", "third"))
    assert next(keys) == next(keys)

    data = Study(tmp_path / "first", rollouts=3).run().data
    found = figures.StudyFigures(folder, "goes up")
    assert verdict(found.data) == data["verdict"]
    for reader in "probe", "detection", "embeddings":
        row = find(data["baselines"], baseline=reader, part="unstated")
        assert found.score(reader, "unstated") == pytest.approx(row, abs=2e-3)
        assert f"{row['mae']:.2f} / {row['accuracy']:.2f}" in found.resampled()
    study = Study(tmp_path / "first")
    published.save_monitor(*script.readings_of(study.work))
    stored = figures.monitored(*published.monitor(), 0.5)["monitor"][0]
    assert stored == pytest.approx(study.monitor(0.5).data["monitor"][0], abs=1e-5)
    for row in data["steering_spreads"]:
        [line] = [one for one in found.steering().splitlines() if f"| `{row['method']}` " in one]
        assert figures.rate(row, "spread") in line
    assert found.arms["steering_leads"] == data["steering_leads"]
    for ours, theirs in zip(found.arms["steering"], data["steering"], strict=True):
        for name, _ in figures.DAMAGE.values():
            assert ours[name] == pytest.approx(theirs[name], rel=1e-4)

    script.add_vector(published, tmp_path / "second", folder / "vector.safetensors", 0.5)
    spreads = figures.StudyFigures(folder, "goes up").arms["steering_spreads"]
    assert spreads == [*data["steering_spreads"], spreads[-2] | {"method": "other-vector"}]
