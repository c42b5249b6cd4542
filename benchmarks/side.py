"""One side of benchmarks/run.py, in a process of its own. Its job is on stdin."""

import gc
import json
import statistics
import sys
import time
from contextlib import suppress
from functools import partial

from analyses.work.quiet import silence_libraries

silence_libraries()

import torch  # noqa: E402
import transformers  # noqa: E402
from resampling import Resampling  # noqa: E402
from workloads import Steering  # noqa: E402

from interp import load_model  # noqa: E402
from interp.engine import Engine  # noqa: E402
from interp.engine.programs.reading import read_positions  # noqa: E402
from interp.model import dtype_name  # noqa: E402

JOB = json.load(sys.stdin)
ROWS = 128
COMPARED_TOKENS = 256
WORK = Resampling(JOB["trunk"], JOB["rollouts"], JOB["cache_bytes"])
WARM_UP = Resampling(JOB["trunk"][:4], [(4, 2)], JOB["cache_bytes"])
WAYS = {
    **{f"loop-{rows}": partial(Resampling.by_loop, most_rows=rows) for rows in (32, 64, 128)},
    "generate": Resampling.by_generate,
    "continuous": Resampling.by_continuous_batching,
}


class Enough(Exception):
    pass


def now():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.process_time() if JOB["cpu_time"] else time.perf_counter()


def timed(work, *arguments):
    torch.manual_seed(0)
    start = now()
    return work(*arguments), now() - start


def resampling_rate(way, *arguments):
    written, seconds = timed(way, WORK, *arguments)
    assert written == sum(length for _, length in WORK.rollouts)
    return written / seconds


def hooked():
    return load_model(JOB["model"], JOB["device"], JOB["dtype"])


def unhooked():
    dtype = "bfloat16" if JOB["dtype"] == "mixed" else JOB["dtype"]
    plain = transformers.AutoModelForCausalLM.from_pretrained(JOB["model"], dtype=dtype)
    plain.config.use_cache = plain.generation_config.use_cache = True  # SmolLM3 ships with it off
    WARM_UP.by_generate(plain.to(JOB["device"]))
    return plain


def products_rate(model):
    """Tokens a second if a step were its matrix products and nothing else: the best of three."""
    linears = [one for one in model.original_model.modules() if isinstance(one, torch.nn.Linear)]
    like = {"device": model.cfg.device, "dtype": model.cfg.dtype}
    inputs = {one.in_features: torch.randn(1, ROWS, one.in_features, **like) for one in linears}

    def step():
        for linear in linears:
            linear(inputs[linear.in_features])

    return ROWS / min(timed(step)[1] for _ in range(3))


def warm_engine():
    WARM_UP.on_engine(engine := Engine(hooked(), rows=ROWS, memory=int(JOB["cache_bytes"])))
    return engine


def residuals(model):
    """Through the engine, so that the rounding of its keys and values counts too."""
    tokens = WORK.trunk[:COMPARED_TOKENS]
    program, layers = read_positions(tokens, list(range(len(tokens)))), range(model.cfg.n_layers)
    [found] = Engine(model).run([program], layers, residuals_only=True)
    return found.transpose(0, 1).float().cpu()


def forelens():
    """One response's rollouts, from its prefill until the last has ended."""
    truth = residuals(load_model(JOB["model"], "cpu", "float32"))
    gc.collect()
    model = (engine := warm_engine()).model
    errors = (residuals(model) - truth).norm(dim=-1) / truth.norm(dim=-1)
    return {
        "rate": resampling_rate(Resampling.on_engine, engine),
        "products_rate": products_rate(model),
        "dtype": dtype_name(model),
        "residual_error": errors.mean().item(),
        "worst_layer_error": errors.mean(-1).max().item(),
    }


def full_batch():
    """As in a study, more responses keep the batch full. Timed once rows have all ages."""
    engine, steps = warm_engine(), []
    settling = round(statistics.mean(length for _, length in WORK.rollouts))

    def count(sampled, _read):
        steps.append((now(), sampled))
        if len(steps) > settling * 5 // 3:
            raise Enough

    with suppress(Enough):
        WORK.on_engine(engine, responses=100, on_step=count)
    times, (_, *rows) = zip(*steps[settling:], strict=True)
    return {
        "rate": sum(rows) / (times[-1] - times[0]),
        "products_rate": products_rate(engine.model),
        "rows": statistics.mean(rows),
    }


def on_transformers():
    plain, rates = unhooked(), {}
    for way in JOB["ways"]:
        rates[way] = resampling_rate(WAYS[way], plain)
        print(f"  {way}: {rates[way]:.1f} tokens a second", file=sys.stderr)
    return {"rate": max(rates.values()), "dtype": str(plain.dtype), "ways": rates}


def fpcg_forelens():
    WARM_UP.on_engine(engine := Engine(hooked()))
    work = Steering(engine.model, JOB["fpcg_prompts"])
    return {"rate": work.tokens / timed(work.on_engine, engine)[1]}


def fpcg_transformers():
    """The paper's algorithm takes one prompt at a time, so a few prompts give its speed."""
    work = Steering(hooked(), max(1, JOB["fpcg_prompts"] // 8))
    return {"rate": work.tokens / timed(work.as_the_paper_describes, unhooked())[1]}


SIDES = {
    "forelens": forelens,
    "full-batch": full_batch,
    "transformers": on_transformers,
    "fpcg-forelens": fpcg_forelens,
    "fpcg-transformers": fpcg_transformers,
}

with torch.no_grad():
    print("result", json.dumps(SIDES[JOB["side"]]()))
