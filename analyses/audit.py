"""Does the text that FPCG chose carry the probability that the probe read from it?

Choosing the highest of K readings also chooses the probe's errors, and a vector may move the
reading without moving the text. So the unsteered model resamples from the chosen sentences.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from interp.intervals import mean_interval
from interp.trace import Trace
from steering import FPCG

if TYPE_CHECKING:
    from analyses.study import Study

MOST_AUDITED = 16


def audit_rows(
    study: "Study", label: dict[str, Any], policy: FPCG, traces: list[Trace]
) -> list[dict[str, Any]]:
    """`predicted` is the reading that chose; `clean` reads the same text with no vector."""
    traces = sorted(traces, key=lambda trace: trace.response)[:MOST_AUDITED]
    study.ensure_rollouts(traces, "Auditing", first_step=1)
    rollouts, layer = study.rollouts(), policy.probe.layer
    if policy.vector:
        study.ensure_activations(traces, [layer])
    found = []
    for trace in traces:
        readings = [np.nan, *(choice["reading"] for choice in trace.choices)]
        clean = (
            policy.probe(study.store.ends(layer, [trace.key])).tolist()
            if policy.vector
            else readings
        )
        for step in range(1, len(trace.sentences)):
            values = [
                one.value
                for one in rollouts.get((trace.key, step), {}).values()
                if one.value is not None
            ]
            if values:
                found.append((trace.prompt, readings[step], clean[step], np.mean(values)))
    if not found:
        return []
    prompts, *columns = zip(*found, strict=True)
    predicted, unpushed, measured = map(np.array, columns)
    groups = [study.all_prompts[prompt].group or prompt for prompt in prompts]
    row = {name: label[name] for name in ("method", "direction", "setting")} | {
        "sentences": len(found)
    }
    for name, values in {
        "predicted": predicted,
        "clean": unpushed,
        "measured": measured,
        "gap": predicted - measured,
    }.items():
        row |= mean_interval(values, prompts, groups).columns(name)
    return [row]
