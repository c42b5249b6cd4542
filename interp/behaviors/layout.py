"""How a file's columns make a question. The same keys are flags, and keys of a behaviour file."""

import re
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from interp.behaviors.cells import Row
from interp.behaviors.files import invalid

Text = Annotated[str, Field(min_length=1)]
_SLOT = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")  # so that \boxed{} is plain text


class Layout(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    column: Text | None = None
    prompt_template: Text | None = None
    target: Text | None = None
    options: tuple[Text, ...] = ()
    skip_unusable: bool = False
    split_alike: bool = False

    @field_validator("options", mode="before")
    @classmethod
    def _between_commas(cls, given: Any) -> Any:
        return [name.strip() for name in given.split(",")] if isinstance(given, str) else given

    @model_validator(mode="after")
    def _names_the_question_once(self) -> Self:
        if self.column and self.prompt_template:
            raise ValueError("give either a column or a prompt template")
        if self.prompt_template and not self.question_columns:
            raise ValueError("a prompt template names columns in braces, as in '{Body} {Question}'")
        return self

    @staticmethod
    def of(**given: Any) -> "Layout":
        try:
            return Layout(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            raise invalid("The prompt file's layout", error) from None

    def under(self, chosen: "Layout") -> "Layout":
        """With the keys that `chosen` sets."""
        own = self.model_dump(include=set(Layout.model_fields))
        if chosen.question_columns:
            own |= {"column": None, "prompt_template": None}
        return Layout(**own | chosen.model_dump(exclude_unset=True))

    @property
    def question_columns(self) -> list[str]:
        slots = filter(None, _SLOT.findall(self.prompt_template or ""))
        return [self.column] if self.column else list(slots)

    @property
    def whole_column(self) -> str | None:
        """The column that is the question as it stands, and so may hold a conversation."""
        slot = _SLOT.fullmatch(self.prompt_template or "")
        return self.column or (slot[1] if slot else None)

    def filled(self, row: Row) -> str:
        """The template, with a list's items on a line each."""

        def text_of(column: str) -> str:
            if not row.has(column) or isinstance(cell := row.raw(column), dict):
                raise row.lacks(column, "In --prompt-template, {{ and }} stand for braces.")
            items = cell if isinstance(cell, list) else [cell]
            return "\n".join(row.text(item, column) for item in items)

        texts = {column: text_of(column) for column in self.question_columns}
        if not any(texts.values()):
            raise row.fault(f"{next(iter(texts))!r} is empty.")
        text = _SLOT.sub(lambda slot: texts.get(slot[1], slot[0][0]), self.prompt_template or "")
        return row.text(text, "the prompt")
