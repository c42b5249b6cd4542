"""The earlier turns of an imported transcript, as responses that can be branched from."""

from analyses.work.work import Work
from interp.behaviors.transcripts import Transcript
from interp.errors import ForelensError
from interp.text.replies import Reply
from interp.trace import Trace


def turns_of(work: Work, trace: Trace) -> list[Trace]:
    """The last is `trace`. The others' prompts join the run, outside its splits."""
    run, reply = work.run, (trace.published or {}).get("reply")
    if not reply or trace.prompt not in run.all_prompts:
        raise ForelensError("Only a transcript that was imported into this run has turns.")
    *earlier, _ = Transcript("The transcript", run.all_prompts[trace.prompt], Reply(*reply)).turns()
    if not earlier:
        return [trace]
    with work.session():
        _, traces = work.workers.followed(earlier, run.settings_with_paths)
        new = {one.prompt.id: one.prompt for one in earlier if one.prompt.id not in run.all_prompts}
        if new:
            run.update(run.manifest, [*run.all_prompts.values(), *new.values()])
    return [*traces, trace]
