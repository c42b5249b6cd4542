"""Under any TransformerLens hook, each token is drawn from what `model(tokens)` gives."""

from math import dist, hypot

import pytest
import torch

from interp import ForelensError, load_model
from interp.engine import Engine
from interp.engine.forward.hook_effect import hook_effect
from interp.engine.forward.patching import _bypassed_points
from interp.engine.hooks import hooked_points, tokenwise
from interp.engine.interventions import ALONG_TOKENS, Patch
from interp.engine.programs.sampling import read_residuals, resample
from tests.interp.engine.helpers import draw_many, sampled, tasks_for

RESIDUAL = "blocks.1.hook_resid_post"


def in_the_prompt(x, hook):
    x[0, 5] = 1.0  # its last token


def in_the_response(x, hook):
    x[:, 8:10] *= -2


def at_the_last_token(x, hook):
    x[:, -1] *= -2


def by_position(x, hook):
    return x * torch.arange(x.shape[1]).cos().view(-1, *[1] * (x.ndim - 2))


def knock_out_a_key(pattern, hook):
    pattern[:, :, :, 1] = 0


def negated(x, hook):
    return x * -2


@pytest.fixture(scope="module")
def models(random_folder):
    return {name: load_model(random_folder(name), "cpu") for name in ("llama", "qwen3_5_text")}


def assert_as_in_whole_passes(model, drawn_logits):
    for tokens, logits in drawn_logits.items():
        torch.testing.assert_close(
            logits, model(torch.tensor([tokens]), use_cache=False)[0, -1], atol=1e-3, rtol=0
        )


@pytest.mark.parametrize(
    "architecture, name, hook, cached",
    [
        ("llama", RESIDUAL, in_the_prompt, True),
        ("llama", RESIDUAL, in_the_response, True),
        ("llama", "blocks.0.attn.hook_z", in_the_response, True),
        ("llama", "blocks.0.attn.hook_k", by_position, True),
        ("llama", "hook_embed", by_position, True),
        ("llama", "blocks.0.attn.hook_pattern", tokenwise(negated), True),
        ("llama", RESIDUAL, at_the_last_token, False),
        ("llama", "blocks.0.attn.hook_pattern", knock_out_a_key, False),
        ("llama", "unembed.hook_in", by_position, False),
        ("qwen3_5_text", RESIDUAL, in_the_response, True),
        ("qwen3_5_text", "blocks.0.linear_attn.hook_k", tokenwise(negated), False),
    ],
)
@torch.no_grad()
def test_hooks_mean_what_they_mean_in_transformer_lens(
    architecture, name, hook, cached, models, drawn_logits
):
    model, read = models[architecture], []
    [task] = tasks_for(model, max_tokens=6, texts=["Hello"], cap=2)
    engine = Engine(model)
    with model.hooks([(name, hook)]):
        assert "the hook on" in engine.slow_because
        programs = [draw_many(task, [number], read=True) for number in range(2)]
        [(trace, residuals)], _ = engine.run(programs, (1,), on_step=lambda _, n: read.append(n))
        list(engine.run([resample(task, trace, {1: [0], 2: [0, 1]})]))
        assert_as_in_whole_passes(model, drawn_logits)
        [again] = engine.run([read_residuals(trace)], (1,))
        tokens = torch.tensor([trace.prompt_ids + trace.response_ids])
        _, cache = model.run_with_cache(tokens, names_filter=RESIDUAL, use_cache=False)
    truth = cache[RESIDUAL][0, trace.positions]
    assert (sum(read) <= len(trace.prompt_ids)) == cached
    torch.testing.assert_close(again.ends[:, 0], truth, atol=1e-3, rtol=0)
    if hook is not at_the_last_token:
        torch.testing.assert_close(residuals.ends[:, 0], truth, atol=1e-3, rtol=0)
    assert not hooked_points(model)


@pytest.mark.filterwarnings("ignore::UserWarning")  # TransformerLens on hooks inside norms
@pytest.mark.parametrize("architecture", ["llama", "qwen3_5_text", "gemma4_text", "phi3"])
@torch.no_grad()
def test_tokenwise_hooks_act_on_the_shared_trunk(architecture, random_folder, drawn_logits):
    model = load_model(random_folder(architecture), "cpu")
    [task] = tasks_for(model, max_tokens=4, texts=["Hello"])
    served = set(model.hook_dict.values()) - _bypassed_points(model)
    assert {model.hook_dict[name] for name in (RESIDUAL, "blocks.1.attn.hook_z")} <= served
    names = {point.name for point in served}
    scaled = tokenwise(lambda x, hook: x * 1.02 if x.is_floating_point() else x)
    with model.hooks([(names.__contains__, scaled)]):
        assert Engine(model).slow_because is None
        sampled(Engine(model), [task])
        assert_as_in_whole_passes(model, drawn_logits)


def test_a_hooks_effect_tells_which_position_it_edits(models):
    model = models["llama"]

    def effect(hook):
        with model.hooks([(RESIDUAL, hook)]):
            return hook_effect(model)

    def zero_at(position):
        return lambda x, hook: x.index_fill(1, torch.tensor([position]), 0)

    far, next_to_it = effect(zero_at(400)), effect(zero_at(401))
    assert far == effect(zero_at(400)) and dist(far, next_to_it) > 0.3 * hypot(*far)
    assert effect(at_the_last_token) and effect(lambda x, hook: None) == []
    assert effect(negated) == pytest.approx(effect(tokenwise(negated)), abs=1e-4)


def test_a_patch_is_an_assignment():
    activation, value = torch.randn(2, 6, 4, 3), torch.randn(3, 2, 3)
    truth = activation.clone()
    truth[:, 4, [3, 0]], truth[:, 1, [3, 0]] = value[0], value[2]
    assert Patch(value, [4, 9, 1], [3, 0])(activation).equal(truth)
    assert Patch(2.0, range(5, 10**9))(activation)[:, 5].eq(2).all()
    for wrong in Patch(heads=[4]), Patch(value, [4, 9]), Patch(value, heads=[3, 0]):
        with pytest.raises(ForelensError, match=r"no heads|takes \("):
            wrong(activation)
    with pytest.raises(ForelensError, match="negative"):
        Patch(positions=[3, -1, 4])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("architecture", ["llama", "qwen3_next", "gemma4_text", "gpt_oss"])
@torch.no_grad()
def test_patches_act_on_the_shared_trunk(architecture, random_folder, drawn_logits):
    model = load_model(random_folder(architecture), "cpu")
    served = {point.name for point in set(model.hook_dict.values()) - _bypassed_points(model)}
    names = sorted(filter(ALONG_TOKENS.fullmatch, served))
    hooks = [(name, Patch(0.3, [place % 9])) for place, name in enumerate(names)]
    hooks += [("blocks.1.attn.hook_z", Patch(torch.randn(6, 1, 1), range(4, 10), heads=[0, 2]))]
    with model.hooks(hooks):
        assert Engine(model).slow_because is None
        sampled(Engine(model), tasks_for(model, max_tokens=4, texts=["Hello", "Hi"]))
        assert_as_in_whole_passes(model, drawn_logits)
