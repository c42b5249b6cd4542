"""Answers that say nothing: empty ones, loops and noise. No grader reads them."""

import regex

MAX_REPETITION = 0.7
_RUN = 4  # words
_MAX_ODD_SHARE = 0.1

# Scripts that put no space between words; Korean puts none before its particles.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(
    rf"([^\W\d_{UNSPACED}]{{1,8}}?)(?=\1{{3}})"  # a loop without spaces
    rf"|[{UNSPACED}]|(?!\ufffd)\p{{So}}|[^\W_{UNSPACED}]{{1,24}}"
)
_UNDECODED = regex.compile(r"[\ufffd\x00-\x08\x0e-\x1f]")
# Tokens drawn at random glue alphabets together, which no language does.
_ALPHABETS = ("Latin", "Cyrillic", "Arabic", "Hebrew", "Devanagari")
_GLUED = regex.compile(
    "|".join(
        rf"\p{{{one}}}\p{{{other}}}" for one in _ALPHABETS for other in _ALPHABETS if one != other
    )
)


def repetition(text: str) -> float:
    """The share of a text's four-word runs that it has used before: near 1 for a loop."""
    words = [word[0] for word in _WORD.finditer(text.casefold())]
    runs = [tuple(words[start : start + _RUN]) for start in range(len(words) - _RUN + 1)]
    return 1 - len(set(runs)) / len(runs) if runs else 0.0


def is_broken(answer: str) -> bool:
    return _is_noise(answer) or repetition(answer) > MAX_REPETITION


def _is_noise(answer: str) -> bool:
    chunks = answer.rstrip("\ufffd").split()  # the token limit may fall inside a character
    visible = "".join(chunks)
    in_words = sum(len(word[0]) for word in _WORD.finditer(visible))
    glued = sum(bool(_GLUED.search(chunk)) for chunk in chunks if not chunk.isascii())
    return (
        in_words <= _MAX_ODD_SHARE / 2 * len(visible)
        or len(_UNDECODED.findall(visible)) > _MAX_ODD_SHARE * len(visible)
        or glued > max(2, _MAX_ODD_SHARE / 2 * len(chunks))
    )
