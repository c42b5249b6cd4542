"""The monitor stage of a study: its probe's alarm, and a trial of that on other rows."""

from dataclasses import replace

import pandas as pd

from analyses.probes import stage as probing
from analyses.probes.alarms import check_rate
from analyses.probes.monitor import held_out_readings, monitored, tried_on
from analyses.probes.sweep import in_memory
from analyses.probes.trial import Trial
from analyses.run.results import Values
from analyses.run.splits import SPLITS
from analyses.work.views import probe_name, with_setup
from analyses.work.work import Work
from interp.activations import Activations
from interp.behaviors.cells import UnusableRow
from interp.behaviors.labelled_rows import Table, read_labelled
from interp.behaviors.transcripts import Transcripts
from interp.prefixes import tokens_written


def monitor(work: Work, false_alarms: float) -> Values:
    """The run keeps the latest, so the probe's file has the rate that was last asked for."""

    def compute() -> Values:
        digest = probing.fitted_probe(work, probe_name(work.run)).digest
        return monitored(*readings_of(work), false_alarms) | {"probe": digest}

    def is_as_asked(values: Values) -> bool:
        return values["alarm"]["false_alarms"] == false_alarms

    check_rate(false_alarms)
    with work.session():
        work.undamaged(work.grading.find_statements)
        found = work.result("monitor", compute, is_as_asked)
        work.refresh_views(always=True)
    return found


def readings_of(work: Work) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A result of their own, so that another rate of false alarms fits nothing again."""

    def compute() -> Values:
        trial = _trial(work)
        written = tokens_written(work.tokenized(work.run.stored_traces("test")))
        test = replace(trial.test, rows=trial.test.rows.assign(written=written))
        frames = held_out_readings(replace(trial, test=test), work.progress)
        highest, tried = (
            own.astype(object).where(own.notna(), None).to_dict("list") for own in frames
        )
        return {"highest": highest, "test": tried}

    found = work.result("monitor-readings", compute, lambda own: "embeddings" in own["test"])
    return pd.DataFrame(found["highest"]), pd.DataFrame(found["test"]).astype({"grade": float})


def monitor_on(work: Work, false_alarms: float, rows: Transcripts, table: Table) -> Values:
    """The run's grader takes part unless the rows lack a column that it needs."""
    behavior = work.grading.behavior if work.grading.is_at_hand else None
    try:
        transcripts = read_labelled(rows, table, behavior, work.run.system)
    except UnusableRow:
        behavior, transcripts = None, read_labelled(rows, table, None, work.run.system)
    found, trial = monitor(work, false_alarms), _trial(work)
    probe = with_setup(work.run, trial.probe)
    assert probe.setup
    other = Activations.from_transcripts(
        work.local_worker.model,
        transcripts,
        probe.layer,
        place=(probe.site.point, probe.pool, probe.ask),
        behavior=behavior,
        setup=probe.setup,
        progress=work.progress,
    )
    return tried_on(replace(trial, test=other), found)


def _trial(work: Work) -> Trial:
    probe, run = probing.fitted_probe(work, probe_name(work.run)), work.run
    splits = probing.splits_of(work, [probe.layer], SPLITS)
    train, val, test = (in_memory(own, probe.layer) for own in splits)
    return Trial(train, val, test, probe, run.settings.seed, run.all_prompts)
