"""The model and its engine, in this process or in a Ray worker. It needs no disk."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Protocol

from analyses.run.importers.tokens import ImportedText
from analyses.run.manifest import Imported, ModelRecord
from analyses.settings import Hardware, Settings
from analyses.work.checks import check_budget
from interp.behaviors import Behavior, Prompt, forced_answer_for, scaffold_for
from interp.behaviors.graders.tool_call import ToolCallGrader
from interp.behaviors.scaffolds import first_grade
from interp.behaviors.transcripts import Transcript
from interp.engine import Engine, Params, SamplingParams
from interp.engine.forward.hook_effect import hook_effect
from interp.engine.programs.forced import Question
from interp.engine.programs.sampling import Task
from interp.given_text import as_trace, chat_for
from interp.model import dtype_name, load_model, model_id
from interp.model.identity import tokenizer_digest
from interp.store.digests import digest
from interp.text.chat import Chat, Decoding, chat_template
from interp.text.formats import TIME_IS_UP
from interp.text.settling import Settled, settle_format
from interp.trace import Trace


class Client(Protocol):
    """Whom a worker takes its jobs from."""

    @property
    def waiting(self) -> int:
        """How many jobs it has ready."""

    def next_job(self) -> Any: ...

    def deliver(self, name: str, record: Any, finished: bool) -> None:
        """What the job of this name has emitted, or at its end returned."""

    def step(self, sampled: int, read: int) -> None: ...


@dataclass(frozen=True)
class Described:
    model: ModelRecord
    dtype: str


def decoding_of(settings: Settings) -> Decoding:
    own = settings.model_dump(mode="json", exclude_none=True)
    return Decoding(**{one.name: own[one.name] for one in fields(Decoding) if one.name in own})


def engine_for(model: Any, hardware: Hardware) -> Engine:
    memory = int(hardware.memory_gb * 2**30) if hardware.memory_gb else None
    return Engine(model, rows=hardware.batch_rows, memory=memory)


class Worker:
    def __init__(self, settings: Settings, hardware: Hardware, model: Any = None) -> None:
        self.hardware = hardware
        self.model = model or load_model(
            settings.model or "",
            hardware.device,
            settings.dtype,
            device_map=hardware.device_map,
            revision=settings.revision,
            trust_remote_code=hardware.trust_remote_code,
        )
        self.engine = engine_for(self.model, hardware)
        self.params = Params(SamplingParams.of(decoding_of(settings)))
        self.served = self.params  # for the jobs that a vLLM server may do

    def slow_because(self) -> str | None:
        return self.engine.slow_because

    def describe(self) -> Described:
        cfg, identity, template = self.model.cfg, model_id(self.model), chat_template(self.model)
        record = ModelRecord(
            name=identity.name,
            revision=identity.revision,
            hub_commit=getattr(cfg, "hub_commit", None),
            template=digest(template),
            tokenizer=tokenizer_digest(self.model),
            layers=cfg.n_layers,
            d_model=cfg.d_model,
            hook_effect=hook_effect(self.model),
        )
        return Described(record, dtype_name(self.model))

    def settle(self, settings: Settings, prompts: Sequence[Prompt], has_scaffold: bool) -> Settled:
        decoding = decoding_of(settings)
        settled = settle_format(
            self.model, prompts, decoding, settings.format, has_scaffold=has_scaffold
        )
        if (chat := Chat(self.model, decoding, settled.format)).format.closes:
            closing = TIME_IS_UP + chat.format.forced_close + chat.format.before_answer
            check_budget(settings, len(chat.encode(closing)))
        return settled

    def prepare(
        self,
        settings: Settings,
        behavior: Behavior,
        prompts: Sequence[Prompt],
        imported: Imported | None = None,
    ) -> None:
        """Takes on a study, and checks that each of its prompts fits the model."""
        self.seed, self.behavior, decoding = settings.seed, behavior, decoding_of(settings)
        if imported and imported.held_as == "sentences":
            how = decoding, settings.format or "none"
            self.imported = ImportedText(self.model, prompts, *how, templated=imported.templated)
            self.chat = self.imported.chat
            return
        self.chat = Chat(self.model, decoding, settings.format)
        if isinstance(behavior.grader, ToolCallGrader) and not imported:
            behavior.grader.require_readable(self.chat.template.calls.syntax)
        # An imported run may never draw, so its prompts need not leave room for a response.
        starts = (self.task(prompt).cursor.rules for prompt in prompts if not imported)
        longest = max((len(rules.prompt_ids) + rules.limit for rules in starts), default=0)
        if self.hardware.server:
            from interp.engine.backends.vllm import Server

            if not isinstance(server := self.served.server, Server):
                server = Server(self.hardware.server, self.model, self.hardware.server_requests)
            server.require_room(longest)
            self.served = replace(self.params, server=server)

    def followed(
        self, transcripts: Sequence[Transcript], settings: Settings
    ) -> tuple[Settled, list[Trace]]:
        """The model's own format, and each reply as the model would have written it."""
        chat = chat_for(self.model, transcripts, settings.format, decoding_of(settings))
        settled = Settled(chat.format.name, dict(chat.decoding.template_args))
        return settled, [as_trace(one, chat) for one in transcripts]

    def tokenized(self, prompts: Sequence[Prompt], traces: Sequence[Trace]) -> list[Trace]:
        """Those that are stored as text."""
        return [
            trace if trace.prompt_ids else self.imported.tokenized(prompt, trace)
            for prompt, trace in zip(prompts, traces, strict=True)
        ]

    def as_seen(self, prompt: Prompt) -> str:
        """The prompt's tokens as text, with all that the chat template adds."""
        ids = self.task(prompt).cursor.rules.prompt_ids
        return self.chat.tokenizer.decode(ids, clean_up_tokenization_spaces=False)

    def do(self, client: Client) -> None:
        """Take jobs as the batch has room, until there are none."""

        def next_request() -> Any:
            return (job := client.next_job()) and (job.name, *job.request(self))

        for name, event in self.engine.serve(next_request, client.step):
            client.deliver(name, event.value, event.finished)

    def task(self, prompt: Prompt, first: int | None = None) -> Task:
        """`first` is the grade of a scaffold's first word, if the stored grader cannot tell."""
        scaffolded = self.chat.format.name == "scaffold"
        scaffold = scaffold_for(self.behavior, prompt) if scaffolded else None
        start, wording = self.chat.start(prompt, scaffold), forced_answer_for(self.behavior, prompt)
        if first is None:
            first = first_grade(self.behavior, prompt) if scaffolded else 1
        question = Question.of(self.chat, start, wording, first)
        return Task(prompt.id, start, self.seed, question=question, chat=self.chat)
