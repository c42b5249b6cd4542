"""Once an imported run has a model, its replies become the tokens that the model would have drawn.

So its probes, vectors and alarms read where they will read live, and it resamples as any run does.
"""

from dataclasses import replace

from analyses.work.work import Work
from interp.behaviors.transcripts import Transcript
from interp.text.replies import Reply
from interp.trace import Trace, graded


def tokenize_replies(work: Work) -> None:
    """Both keep the reply as it was written, so if this is stopped it can be done again."""
    run, imported = work.run, work.run.manifest.imported
    if not (imported and imported.held_as == "replies" and run.manifest.model):
        return
    texts, before = run.samples.as_imported(), run.samples.shards()
    prompts = [run.all_prompts[trace.prompt] for trace in texts]
    transcripts = [
        Transcript(
            f"The response to {prompt.text[:40]!r}", prompt, Reply(*trace.published["reply"])
        )
        for prompt, trace in zip(prompts, texts, strict=True)
    ]
    workers = work.workers
    work.progress.stage("Tokenizing")
    settled, found = workers.followed(transcripts, run.settings_with_paths)
    traces, with_grades = list(map(_with_tokens, texts, found)), []
    if work.grading.is_at_hand:  # a judge need not grade them twice
        grades = {
            (one.prompt, one.response): one.grade for one in run.stored("traces") if not one.pending
        }
        known = [
            replace(one, grade=grades.get((one.prompt, one.response), one.grade)) for one in traces
        ]
        with work.grading.behavior.grader.loaded():
            with_grades = graded(known, prompts, work.grading.behavior.grader, labelled=True)
    changes = {
        "settings": run.settings.model_copy(update=vars(settled)),
        "imported": imported.model_copy(update={"held_as": "tokens"}),
    }
    with run.writing():
        kept = run.samples.add("traces", traces, with_grades)
        run.samples.remove(shard for shard in before if shard != kept)
        run.update(run.manifest.model_copy(update=changes))
    work.prepare_again()


def _with_tokens(text: Trace, followed: Trace) -> Trace:
    published = (text.published or {}) | {"reasoning_sentences": followed.reasoning_sentences}
    names = "prompt_ids", "response_ids", "ends", "sentences", "answer_start"
    return replace(text, published=published, **{name: getattr(followed, name) for name in names})
