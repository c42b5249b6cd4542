"""Arguments of a chat template, as the command line writes them: `thinking=true,budget=512`."""

import re
from collections.abc import Mapping

from interp.errors import ForelensError

TemplateValue = bool | int | float | str
TemplateArgs = Mapping[str, TemplateValue]

_NEXT_ARGUMENT = re.compile(r",(?=\s*\w+\s*=)")


def parse_template_args(text: str) -> dict[str, TemplateValue]:
    arguments = {}
    for pair in _NEXT_ARGUMENT.split(text) if text.strip() else ():
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not equals or not name.isidentifier():
            raise ForelensError(
                f"Template arguments are written name=value,name=value, not {text!r}."
            )
        arguments[name] = _value(value)
    return arguments


def _value(text: str) -> TemplateValue:
    if text.lower() in ("true", "false"):  # to a template, the text "false" would be true
        return text.lower() == "true"
    if re.fullmatch(r"-?\d{1,18}", text):
        return int(text)
    return float(text) if re.fullmatch(r"-?\d*\.\d+", text) else text
