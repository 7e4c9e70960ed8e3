"""Leaves convolutions to the library as on a GPU, and shows what it is given."""

import json
import tempfile
from collections import namedtuple
from functools import partial
from pathlib import Path

import torch
from own_matmuls import compile_with

Image = namedtuple("Image", "sizes strides")

compile_for_gpu = partial(compile_with, own=False, gpu_schedules=True)


def convolved_images(fn):
    """The image of each convolution, forward or backward, that the library runs."""
    positions = {"aten::convolution": 0, "aten::convolution_backward": 1}
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, record_shapes=True) as profile:
        fn()
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "trace.json"
        profile.export_chrome_trace(str(trace))
        events = json.loads(trace.read_text())["traceEvents"]
    return [
        Image(*(e["args"][key][positions[e["name"]]] for key in ("Input Dims", "Input Strides")))
        for e in events
        if e["name"] in positions
    ]
