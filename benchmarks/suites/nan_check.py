"""What the option `nan_check` adds to a step of training, and to inference.

`bert_train_logged` reads each step's loss, as a loop that logs it does. That step waits for a GPU
without the option too.
"""

from functools import partial

import torch

from benchmarks.harness import EAGER, OURS, Call, Contest, Settings, timed
from benchmarks.workloads import WORKLOADS


def logged(step: Call) -> object:
    results = step()
    assert isinstance(results, list)
    results[0].item()
    return results


def contest(workload_name: str, settings: Settings, logs: bool = False) -> Contest:
    workload = WORKLOADS[workload_name](settings)
    forwards = {
        EAGER: workload.forward,
        OURS: torch.compile(workload.forward, backend="tilefuse"),
        "checked": torch.compile(workload.forward, backend="tilefuse", options={"nan_check": True}),
    }
    steps: dict[str, Call] = {
        name: partial(workload.step, forward) for name, forward in forwards.items()
    }
    if logs:
        steps = {name: partial(logged, step) for name, step in steps.items()}
    return Contest(steps, workload.reference)


BENCHMARKS = [
    *(timed(f"{name}_checked", partial(contest, name)) for name in ("bert_train", "bert")),
    timed("bert_train_logged", partial(contest, "bert_train", logs=True), devices=("cuda",)),
]
