"""Steady calls of whole models."""

from functools import partial

from benchmarks.harness import Contest, Settings, timed, variants
from benchmarks.workloads import WORKLOADS


def contest(workload_name: str, settings: Settings) -> Contest:
    workload = WORKLOADS[workload_name](settings)
    forwards = variants(workload.forward, settings)
    steps = {name: partial(workload.step, forward) for name, forward in forwards.items()}
    return Contest(steps, workload.reference)


BENCHMARKS = [timed(name, partial(contest, name)) for name in WORKLOADS]
