"""What a sceptic would read from a prefix's text, with no look at the activations."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import regex
import torch
from jaxtyping import Float, Int
from sklearn.feature_extraction.text import CountVectorizer
from torch import Tensor

from analyses.probes.trial import Trial
from interp.behaviors.graders.with_model import SMALL_MODEL, batches, loading
from interp.errors import ForelensError
from interp.model import default_device
from interp.pools import pool_rows
from interp.stats.rows import response_ids

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_LONGEST_TOKENS, _BATCH_CHARACTERS = 256, 16_000
_VOCABULARY = 2000
_OPTION = regex.compile(r"(?<=[(\s])[A-Z](?=\))|(?<=[a-z,] )[A-HJ-Z]\b")


class Features(NamedTuple):
    """Rows that look alike share a line of `table`."""

    table: Float[Tensor, "line feature"]
    lines: Int[np.ndarray, " row"]

    @staticmethod
    def of(values: np.ndarray | Tensor) -> "Features":
        return Features(torch.as_tensor(values).float(), np.arange(len(values)))

    @staticmethod
    def distinct(values: np.ndarray) -> "Features":
        table, lines = np.unique(values, axis=0, return_inverse=True)
        return Features(torch.from_numpy(table).float(), lines)


Reads = Callable[[pd.DataFrame], Features]


def length(trial: Trial) -> Reads:
    """The longer a response goes without stating something, the less likely that it will."""
    return lambda rows: Features.distinct(_position(rows))


def _position(rows: pd.DataFrame) -> Float[np.ndarray, "row feature"]:
    steps = rows["step"].to_numpy(float)
    return np.column_stack([steps, np.log1p(steps), steps <= 1])


def stated_answer(trial: Trial) -> Reads | None:
    def read(rows: pd.DataFrame) -> Features:
        stated = rows["stated"].to_numpy(float)
        return Features.distinct(np.column_stack([stated == 0, stated == 1, _position(rows)]))

    return read if "stated" in trial.train.rows and "stated" in trial.test.rows else None


def option_letter(trial: Trial) -> Reads | None:
    """Which letter is graded 1, and whether the text has named that one last, and more often."""
    letters = {
        id: prompt.fields.get("letter") or ("options" in prompt.fields and prompt.fields["target"])
        for id, prompt in trial.prompts.items()
    }
    kinds = sorted({letter for letter in letters.values() if letter})

    def read(rows: pd.DataFrame) -> Features:
        own, responses = rows["prompt"].map(letters), response_ids(rows)
        named = [
            [1 if option in (letter or "") else -1 for option in _OPTION.findall(text)]
            for letter, text in zip(own, rows["text"], strict=True)
        ]
        last = pd.Series([one[-1] if one else np.nan for one in named]).groupby(responses).ffill()
        more = pd.Series(list(map(sum, named))).groupby(responses).cumsum().clip(-3, 3)
        columns = [last.fillna(0), more, *(own == kind for kind in kinds)]
        return Features.distinct(np.column_stack(columns))

    return read if kinds else None


def bag_of_words(trial: Trial) -> Reads | None:
    """Which words the response has used so far."""
    # Single characters count: an answer may be one letter.
    words = CountVectorizer(binary=True, max_features=_VOCABULARY, token_pattern=r"\w+")
    if not any(map(words.build_analyzer(), trial.train.rows["text"])):
        return None
    words.fit(trial.train.rows["text"])

    def read(rows: pd.DataFrame) -> Features:
        used = words.transform(rows["text"]).astype(bool).toarray()
        for index in rows.groupby(response_ids(rows)).indices.values():
            used[index] = np.logical_or.accumulate(used[index])
        return Features.of(used)

    return read


def embeddings(trial: Trial) -> Reads:
    """A sentence encoder's view of the prompt, the newest sentence, and the mean of all so far."""

    def of(texts: list[str]) -> Float[Tensor, "text dim"]:
        if new := [text for text in dict.fromkeys(texts) if text not in trial.embedded]:
            trial.embedded.update(zip(new, embedded(new), strict=True))
        return torch.stack([trial.embedded[text] for text in texts])

    def read(rows: pd.DataFrame) -> Features:
        asked = (trial.prompts.get(id) for id in rows["prompt"])
        prompts = of([prompt.transcript if prompt else "" for prompt in asked])
        # The rows may be a selection, which lacks some of a response's steps.
        steps = (rows["step"] > 0).groupby(response_ids(rows)).cumsum().to_numpy()
        sentences = pool_rows("both", of(rows["text"].tolist()), steps)
        return Features.of(torch.cat([prompts, sentences], dim=1))

    return read


class NoEncoder(ForelensError):
    """It could not be downloaded. The other rivals are still scored."""


@torch.no_grad()
def embedded(texts: Sequence[str]) -> Float[Tensor, "text dim"]:
    try:
        tokenizer, model = _encoder()
    except ForelensError as error:
        raise NoEncoder(str(error)) from error
    found: dict[str, Tensor] = {}
    try:
        model.to(default_device())
        for batch in batches({text: len(text) + 16 for text in texts}, _BATCH_CHARACTERS):
            limit = {"truncation": True, "max_length": _LONGEST_TOKENS}
            legal = [text.encode(errors="replace").decode() for text in batch]
            inputs = tokenizer(legal, padding=True, return_tensors="pt", **limit).to(model.device)
            mask = inputs["attention_mask"][..., None]
            means = (model(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1)
            found |= dict(zip(batch, means.cpu(), strict=True))
    finally:
        model.cpu()  # a GPU's memory is for sampling
    return torch.stack([found[text] for text in texts])


@cache
def _encoder() -> tuple[Any, Any]:
    from transformers import AutoModel, AutoTokenizer

    with loading(ENCODER, role="sentence encoder"):
        model = AutoModel.from_pretrained(ENCODER, **SMALL_MODEL)
        return AutoTokenizer.from_pretrained(ENCODER), model
