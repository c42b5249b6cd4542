"""vLLM's side of benchmarks/run.py, in its own environment. Its job is on stdin."""

import json
import math
import os
import sys
import time


def main():
    job = json.load(sys.stdin)
    os.environ.update(
        VLLM_NO_USAGE_STATS="1",
        VLLM_HOST_IP="127.0.0.1",
        GLOO_SOCKET_IFNAME="lo",
        VLLM_CPU_KVCACHE_SPACE=str(math.ceil(job["cache_bytes"] / 2**30)),
        VLLM_CPU_OMP_THREADS_BIND=f"0-{job['threads'] - 1}",
    )
    import psutil
    from vllm import LLM, SamplingParams

    def now():
        if not job["cpu_time"]:
            return time.perf_counter()
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return sum(sum(process.cpu_times()[:2]) for process in family)

    llm = LLM(
        job["model"],
        dtype=job["vllm_dtype"],
        enable_prefix_caching=True,
        enforce_eager=job["vllm_eager"],
        generation_config="vllm",
        max_model_len=1 + max(cut + length for cut, length in job["rollouts"]),
        max_num_batched_tokens=job["vllm_batch"],
        max_num_seqs=len(job["rollouts"]),
        skip_tokenizer_init=True,
        **(
            {"block_size": job["vllm_page"]} if job["device"] == "cpu" else {}
        ),  # smaller pages share more
    )

    def generate(trunk, rollouts):
        found = llm.generate(
            [{"prompt_token_ids": trunk[:cut]} for cut, _ in rollouts],
            [SamplingParams(max_tokens=n, ignore_eos=True, detokenize=False) for _, n in rollouts],
            use_tqdm=False,
        )
        return sum(len(one.outputs[0].token_ids) for one in found)

    generate([5, 6, 7], [(3, 2)])
    start = now()
    written = generate(job["trunk"], job["rollouts"])
    assert written == sum(length for _, length in job["rollouts"])
    print("result", json.dumps({"rate": written / (now() - start), "dtype": job["vllm_dtype"]}))


if __name__ == "__main__":
    main()
