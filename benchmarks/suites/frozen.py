"""Whole models with constant weights, beside the peers that prepare weights too."""

import tempfile
from functools import partial
from pathlib import Path

import torch
import torch._inductor.config

from benchmarks.harness import EAGER, OURS, Call, Contest, Settings, timed
from benchmarks.workloads import WORKLOADS, Workload


def inductor(workload: Workload) -> Call:
    forward = torch.compile(workload.forward, mode="max-autotune")

    def call() -> object:
        # Dynamo reads this setting too, so it cannot be an option of the back end.
        with torch._inductor.config.patch(freezing=True):
            return workload.step(forward)

    return call


def onnx_runtime(workload: Workload) -> Call:
    import onnxruntime

    model, inputs = workload.model, workload.inputs
    assert model is not None and inputs is not None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads spin during a call, but must leave the cores to the next contender.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        torch.onnx.export(model, (inputs,), path, input_names=["x"], verbose=False)
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda: torch.from_numpy(session.run(None, {"x": inputs.numpy()})[0])


def contest(workload_name: str, settings: Settings) -> Contest:
    workload = WORKLOADS[workload_name](settings)
    ours = torch.compile(workload.forward, backend="tilefuse", options={"freeze": True})
    contenders: dict[str, Call] = {
        EAGER: partial(workload.step, workload.forward),
        OURS: partial(workload.step, ours),
    }
    if settings.peers:
        contenders["inductor-frozen"] = inductor(workload)
        if settings.device.type == "cpu":
            contenders["onnxruntime"] = onnx_runtime(workload)
    return Contest(contenders, workload.reference)


BENCHMARKS = [timed(f"frozen_{name}", partial(contest, name)) for name in ("bert", "resnet")]
