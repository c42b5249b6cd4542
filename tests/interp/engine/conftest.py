import pytest

from interp.engine.attention import tiles
from interp.engine.backends import paged
from interp.engine.decoding import sequences
from interp.engine.decoding.sampler import Draws


@pytest.fixture
def drawn_logits(monkeypatch):
    """Every row of logits that a token is drawn from, by the tokens that led to it."""
    seen = {}

    def recording(logits, rows, rule):
        for own, (cursor, _) in zip(logits, rows, strict=True):
            seen[(*cursor.rules.prompt_ids, *cursor.tokens)] = own.clone()
        return Draws(logits, rows, rule)

    monkeypatch.setattr(sequences, "Draws", recording)
    return seen


@pytest.fixture
def short_pages(monkeypatch):
    """So that short responses cross many pages, and a few rows make a tile worth a call."""
    monkeypatch.setattr(paged, "_CPU_PAGE", 4)
    monkeypatch.setattr(tiles, "_WORTH_GATHERING", 3)
