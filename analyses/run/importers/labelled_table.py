"""A table of the user's own: prompts or conversations, responses and labels."""

import codecs
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from analyses.run.importers.json_files import JsonStream
from analyses.run.importers.logged_replies import LoggedReply, whole_replies
from analyses.run.importers.source import Source, reply_trace
from interp.behaviors import Behavior
from interp.behaviors.labelled_rows import Table, read_labelled
from interp.behaviors.transcripts import Transcripts
from interp.errors import ForelensError
from interp.text.formats import get_format
from interp.text.replies import shown_format


def recognises(path: Path) -> bool:
    """Whatever is neither one JSON object, as a log is, nor a list of trajectories."""
    if not path.is_file() or path.suffix.lower() == ".eval":
        return False
    with path.open("rb") as file:
        first = file.read(4096).removeprefix(codecs.BOM_UTF8).lstrip()[:1]
    if path.suffix.lower() in (".csv", ".tsv", ".jsonl", ".ndjson") or first not in (b"{", b"["):
        return True
    return first == b"[" and not _holds_trajectories(path)


def _holds_trajectories(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        try:
            item = next(JsonStream(file).items(), None)
        except (ValueError, RecursionError):
            return True  # whose reader names the fault
    return isinstance(item, dict) and bool(item.keys() & {"input_prompt", "responses"})


def read(
    rows: Transcripts, behavior: Behavior | None = None, format: str | None = None, **columns: Any
) -> Source:
    table, named = Table.of(columns), get_format(format) if format else None
    given = read_labelled(rows, table, behavior)
    if not behavior and all(one.label is None for one in given):
        raise ForelensError(
            "No row has a `label`. Name its column with --label, or give --behavior."
        )
    for one in given:
        one.require_known_markers(named)
    logged = [
        LoggedReply(one.reply, "max_tokens" if one.is_cut_off else "stop", 0) for one in given
    ]
    replies, traces, written = list(whole_replies(logged, named, "", None)), [], Counter[str]()
    for one, (reply, is_cut_off) in zip(given, replies, strict=True):
        trace = reply_trace(one.prompt, written[one.prompt.id], reply, one.reply, None, is_cut_off)
        traces.append(replace(trace, grade=one.label))  # whoever labelled it saw how it ends
        written[one.prompt.id] += 1
    return Source(
        prompts=list({one.prompt.id: one.prompt for one in given}.values()),
        traces=traces,
        behavior=Path(rows).stem if isinstance(rows, str | Path) else "rows",
        meaning=table.meaning,
        format=format or shown_format(reply for reply, _ in replies),
        rollouts=None,
        templated=False,
    )
