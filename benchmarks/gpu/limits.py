"""What the card can do at best, from its measured bandwidth and arithmetic rate."""

import torch

from workup_worker.engine.loading.random_model import RANK

from .testbed import STAGES, Results, Testbed


def measure(testbed: Testbed) -> Results:
    spec, side = testbed.spec, 2 * testbed.spec.hidden
    source = torch.randn(8 * side, side, device=testbed.device, dtype=torch.bfloat16)
    target, square = torch.empty_like(source), source[:side]
    bandwidth = 2 * source.nbytes / testbed.seconds(lambda: target.copy_(source))
    arithmetic = 2 * side**3 / testbed.seconds(lambda: square @ square)
    yield "card", {"gb_a_second": round(bandwidth / 1e9), "bfloat16_tflops": round(arithmetic / 1e12)}

    weights = sum(each.outputs * each.inputs for each in spec.linears)
    adapter = sum(RANK * (each.outputs + each.inputs) for each in spec.linears)
    cache = (testbed.scale.prompt + testbed.scale.output // 2) * spec.layers * 2 * spec.kv_heads * spec.head_size
    for jobs in testbed.scale.jobs:
        # An NF4 weight takes 4.5 bits with its scale. All else is bfloat16.
        read = weights * 4.5 / 8 + 2 * (spec.vocabulary * spec.hidden + min(jobs, len(STAGES)) * adapter + jobs * cache)
        yield f"{jobs} jobs", {"gb_a_step": round(read / 1e9, 2), "tokens_a_second": round(jobs * bandwidth / read)}
    yield "prefill", {"tokens_a_second": round(arithmetic / (2 * (weights + adapter)))}
