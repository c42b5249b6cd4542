"""Whether a text stops partway through a file's name or a URL, judged without what follows."""

import re
from collections.abc import Set

_LOOK_BACK = 1000  # characters of the response in which names are looked for
_WORD = re.compile(r"[\w./\\:~?=&%#@+-]+")
_LAST_WORD = re.compile(rf"(?<![\w./\\:~?=&%#@+-]){_WORD.pattern}\Z")
_URL = re.compile(r"[a-z]+://|www\.")
_PATH = re.compile(r"(?:~|\.{0,2})/[\w.]|[A-Z]:\\|\.\.?/")
# "one.Two" is a missing space, and "3.5" a number.
_DOTTED = re.compile(r"(?=[^.]*[^\W\d])[\w-]+(?:\.(?![A-Z][a-z])[\w-]+)+")
_SEPARATOR = re.compile(r"[/\\:=@]")


def names_in(text: str) -> frozenset[str]:
    """Its paths and URLs, and each name such as `notes.txt`."""
    words = {word.rstrip(".?:") for word in _WORD.findall(text.replace("\\n", " "))}
    parts = {part for word in words if "." in word for part in _SEPARATOR.split(word)}
    whole = (word for word in words if _URL.match(word) or _PATH.match(word))
    return frozenset([*whole, *filter(_DOTTED.fullmatch, parts)])


def ends_inside_a_name(text: str, known: Set[str]) -> bool:
    """`known` are the names in the prompt. Where a name may go on, it is taken to."""
    text = text[-_LOOK_BACK:]
    if not (found := _LAST_WORD.search(text)):
        return False
    word, before = found[0], text[: found.start()]
    if word in (".", ".."):  # as in .env and ../notes
        return before[-1:] in (" ", "`") and before.count("`") % 2 == (before[-1] == "`")
    names, part = known | names_in(before), _SEPARATOR.split(word)[-1]
    if part and any(name.startswith(part) and name != part for name in names):
        return True
    if word[-1] in ".?" and word[:-1] in names:
        return False
    if _URL.match(word):
        return True
    if word[-1] in ".?":
        is_quoted = before.endswith("`") and before.count("`") % 2 == 1
        lacks_extension = word[-1] == "." and "." not in part[:-1]
        return is_quoted or (bool(_PATH.match(word)) and lacks_extension)
    return bool(_PATH.match(word) or _DOTTED.match(part))
