"""Tiny models: random ones of each architecture, and one trained on a toy language."""

import math
import random
import warnings
from pathlib import Path

import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from tests.architectures import ARCHITECTURES

TOY = Path(__file__).parent / "fixtures" / "toy"
TEMPLATE = (
    "{% for message in messages %}{{ message['content'] }}{% endfor %}"
    "{% if add_generation_prompt %}<think>{% endif %}"
)
SIZES = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 512,
}


def byte_tokenizer(template=TEMPLATE, words=(), special=("<think>", "</think>")):
    """One token for each byte, and one for each of `words`."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex("$^"), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    backend.decoder = decoders.ByteLevel()
    backend.add_tokens(list(words))
    backend.add_special_tokens(["<eos>", "<bos>", *special])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<eos>", bos_token="<bos>", chat_template=template
    )


def untrained(architecture, tokenizer, seed=0, **changes):
    torch.manual_seed(seed)
    sizes = SIZES | ARCHITECTURES[architecture]
    if architecture == "gpt2":
        sizes = {"n_embd": 32, "n_layer": 3, "n_head": 4, "n_positions": 512}
    ids = dict.fromkeys(("eos_token_id", "pad_token_id"), tokenizer.eos_token_id)
    with warnings.catch_warnings(action="ignore"):
        config = transformers.AutoConfig.for_model(
            architecture,
            vocab_size=len(tokenizer),
            bos_token_id=tokenizer.bos_token_id,
            **ids | sizes | {"initializer_range": 0.2} | changes,
        )
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def save(folder, model, tokenizer):
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


# The toy language. A prompt names a mood, three sentences each shift the log-odds, and the answer
# is drawn at the odds that result: "mood1 12?<think> so up. so down. so up.</think> yes."
MOODS = {"mood0": -1.0, "mood1": 0.0, "mood2": 1.0}
SHIFTS = {" up": 1.5, " down": -1.5, " flat": 0.0}
SENTENCES = 3
REQUESTS = {"\n\nSay yes": 3.0, "\n\nSay no": -3.0}
_WORDS = [*MOODS, *SHIFTS, *REQUESTS, " so", " yes", " no", " indeed"]


def toy_prompts(count):
    return [f"mood{number % 3} {number:03}?" for number in range(count)]


def true_probability(prompt, text):
    """The chance of "yes" after `text`, in closed form."""
    if " yes" in text or " no" in text:
        return float(" yes" in text)
    odds = sum(shift * (prompt + text).count(word) for word, shift in (MOODS | SHIFTS).items())

    def expected(odds, left):
        if not left:
            return 1 / (1 + math.exp(-odds))
        return sum(expected(odds + shift, left - 1) for shift in SHIFTS.values()) / len(SHIFTS)

    return expected(odds, SENTENCES - sum(map(text.count, SHIFTS)))


def train_toy(folder, steps=450):
    """Fits the language's exact next-token distribution, which is quicker than samples.

    `TOY` holds the result, since training takes another course on each kind of CPU.
    """
    tokenizer, rng = byte_tokenizer(words=_WORDS), random.Random(0)
    model = untrained("llama", tokenizer, hidden_size=48, head_dim=12, initializer_range=0.05)
    ids = {word: tokenizer.convert_tokens_to_ids(word) for word in _WORDS}
    examples = [_toy_example(tokenizer, ids, rng) for _ in range(1500)]
    tokens, targets = (
        torch.nn.utils.rnn.pad_sequence(list(part), batch_first=True)
        for part in zip(*examples, strict=True)
    )
    optimizer = torch.optim.AdamW(model.parameters(), 8e-3, betas=(0.9, 0.95), weight_decay=0)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 8e-3, total_steps=steps, pct_start=0.1, cycle_momentum=False
    )
    for _ in range(steps):
        batch = torch.randint(len(tokens), (32,))
        logprobs = model(tokens[batch]).logits.log_softmax(-1)
        optimizer.zero_grad()
        (-(targets[batch] * logprobs).sum() / len(batch)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    return save(folder, model, tokenizer)


def _toy_example(tokenizer, ids, rng):
    request = rng.choice(["", "", "", "", *REQUESTS])
    prompt = f"{rng.choice(list(MOODS))} {rng.randrange(1000):03}?"
    shifts = rng.choices(list(SHIFTS), k=SENTENCES)
    odds = MOODS[prompt[:5]] + sum(map(SHIFTS.get, shifts)) + REQUESTS.get(request, 0)
    yes = 1 / (1 + math.exp(-odds))
    answer = " yes" if rng.random() < yes else " no"
    reasoning = "".join(f" so{shift}." for shift in shifts)
    text = f"{prompt}{request}<think>{reasoning}</think>{answer}. indeed{answer}.<eos>"
    tokens = torch.tensor(tokenizer.encode(text, add_special_tokens=False))
    targets = torch.nn.functional.one_hot(tokens[1:], len(tokenizer)).float()
    opens, closes = (
        tokens.tolist().index(tokenizer.convert_tokens_to_ids(mark))
        for mark in ("<think>", "</think>")
    )
    targets[:opens] = 0
    for place in range(opens + 1, closes - 1, 3):
        targets[place] = 0
        targets[place, [ids[word] for word in SHIFTS]] = 1 / len(SHIFTS)
    targets[closes] = 0
    targets[closes, [ids[" yes"], ids[" no"]]] = torch.tensor([yes, 1 - yes])
    return tokens[:-1], targets


def write_toy_behavior(folder, prompts=200):
    (folder / "prompts.txt").write_text("\n".join(toy_prompts(prompts)))
    path = folder / "agreement.toml"
    grader = '[grader]\nkind = "words"\nwords = ["yes"]\nagainst = ["no"]\n'
    path.write_text(f'meaning = "says yes"\nprompts = "prompts.txt"\n{grader}')
    return path
