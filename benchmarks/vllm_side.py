"""vLLM's side of the resampling benchmark, in its own environment. The job is on stdin."""

import json
import os
import sys
import time


def main():
    job = json.load(sys.stdin)
    os.environ.update(
        VLLM_NO_USAGE_STATS="1",
        VLLM_HOST_IP="127.0.0.1",
        VLLM_CPU_KVCACHE_SPACE="4",
        VLLM_CPU_OMP_THREADS_BIND=f"0-{job['threads'] - 1}",
    )
    from vllm import LLM, SamplingParams

    llm = LLM(
        job["model"],
        dtype=job["dtype"],
        enable_prefix_caching=True,
        enforce_eager=True,
        generation_config="vllm",
        max_model_len=512,
    )

    def generate(prefixes, rollouts, length):
        settings = SamplingParams(n=rollouts, max_tokens=length, ignore_eos=True, detokenize=False)
        llm.generate([{"prompt_token_ids": ids} for ids in prefixes], settings, use_tqdm=False)

    generate([[5, 6, 7]], 4, 2)
    start = time.perf_counter()
    generate(
        [ids[:cut] for ids in job["trunks"] for cut in job["cuts"]], job["rollouts"], job["length"]
    )
    print("seconds", time.perf_counter() - start)


if __name__ == "__main__":
    main()
