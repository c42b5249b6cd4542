"""Reading where the answer would begin if the reasoning stopped here, or after a question."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxtyping import Float
from torch import Tensor

from interp.engine.programs.asking import ask
from interp.engine.requests import Program, Trunk
from interp.errors import ForelensError
from interp.site import Tap
from interp.text.chat import Chat
from interp.text.cursor import Cursor
from interp.text.prompt import Scaffold
from interp.trace import Trace


@dataclass(frozen=True)
class Asker:
    """What to write after a prefix of one prompt's responses, before it is read."""

    chat: Chat
    start: Cursor
    lead_in: tuple[int, ...] = ()  # a scaffold's, which is how its answer begins

    @staticmethod
    def of(chat: Chat, start: Cursor) -> "Asker":
        frame = start.rules.scaffold
        return Asker(chat, start, frame.lead_in if frame else ())

    @staticmethod
    def after(chat: Chat, trace: Trace, scaffold: Scaffold | None = None) -> "Asker":
        """For a response that was written elsewhere."""
        lead_in = chat.scaffold_tokens(scaffold).lead_in if scaffold else ()
        return Asker(chat, chat.follow(trace.prompt_ids, chat.context), lead_in)

    def tokens(self, cursor: Cursor, question: str) -> list[int]:
        """There are none after the end of the turn, and without a question none in the answer."""
        chat = self.chat
        if cursor.ended == "end":
            return []
        if question:
            gap = "" if (cursor.text + cursor.opening)[-1:] in ("", "\n") else "\n\n"
            text = cursor.opening + gap + chat.template.veil(question)
            tokens, _ = chat.template.encode_response([text])
        elif self.lead_in:
            tokens = [] if chat.piece(self.lead_in) in cursor.text else list(self.lead_in)
        else:
            tokens = chat.closing(cursor)
        if len(cursor.rules.prompt_ids) + len(cursor.tokens) + len(tokens) > chat.context:
            raise ForelensError(
                f"With the {len(tokens)} tokens that the pool asks, a response passes the model's "
                f"context of {chat.context}. Use the pool 'both', or a shorter question."
            )
        return tokens

    def along(
        self, trace: Trace, taps: Sequence[Tap], ends: Float[Tensor, "prefix layer d_model"]
    ) -> Program[Float[Tensor, "prefix layer d_model"]]:
        """`ends`, from a trace's sentence ends, with its asked columns read where they belong."""
        ends, trunk = ends.clone(), Trunk(trace.prompt_ids + trace.response_ids)
        for question in {tap.question for tap in taps if tap.asked}:
            columns = [n for n, tap in enumerate(taps) if tap.asked and tap.question == question]
            asked = {
                step: ask(trunk, cursor, told)
                for step, cursor in enumerate(trace.cursors(self.start))
                if (told := self.tokens(cursor, question))
            }
            for step, [reply] in zip(asked, (yield [*asked.values()]), strict=True):
                ends[step, columns] = reply.residuals[0][columns]
        return ends
