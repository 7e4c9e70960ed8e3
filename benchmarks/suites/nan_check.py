"""What the option `nan_check` adds to a step of training, and to inference."""

from functools import partial

import torch

from benchmarks.harness import EAGER, OURS, Contest, Settings, timed
from benchmarks.workloads import WORKLOADS


def contest(workload_name: str, settings: Settings) -> Contest:
    workload = WORKLOADS[workload_name](settings)
    forwards = {
        EAGER: workload.forward,
        OURS: torch.compile(workload.forward, backend="tilefuse"),
        "checked": torch.compile(workload.forward, backend="tilefuse", options={"nan_check": True}),
    }
    steps = {name: partial(workload.step, forward) for name, forward in forwards.items()}
    return Contest(steps, workload.reference)


BENCHMARKS = [timed(f"{name}_checked", partial(contest, name)) for name in ("bert_train", "bert")]
