"""Lets activation checkpointing recompute a dropout in a generated kernel.

PyTorch would save the generator's state and run the op itself under that state, in both passes.
Here the forward pass saves a seed, and the dropout is a pure function of it.
"""

import torch
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

_RECOMPUTED = (CheckpointPolicy.MUST_RECOMPUTE, CheckpointPolicy.PREFER_RECOMPUTE)
_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_SEED_LIMIT = 2**40

# Only the core implements it, so it must appear only where the core will lower it.
_library = torch.library.Library("tilefuse", "FRAGMENT")
_library.define(
    "seeded_dropout(Tensor input, float p, bool? train, Tensor seed) -> (Tensor, Tensor)"
)


def _is_recomputed(node: Node) -> bool:
    result = node.meta["val"][0]
    return (
        node.meta.get("recompute") in _RECOMPUTED
        and result.dtype in _DTYPES
        and result.device.type in ("cpu", "cuda")
        and isinstance(node.args[1], float)
        and len(node.args) == 3
    )


def seed_recomputed_dropout(joint: GraphModule) -> None:
    graph = joint.graph
    dropouts = graph.find_nodes(op="call_function", target=torch.ops.aten.native_dropout.default)
    for node in filter(_is_recomputed, dropouts):
        result = node.meta["val"][0]
        with graph.inserting_before(node):
            seed = graph.call_function(
                torch.ops.aten.randint.default, (_SEED_LIMIT, [2]), {"device": result.device}
            )
        seed.meta = {
            **node.meta,
            "val": result.new_empty(2, dtype=torch.int64),
            "recompute": CheckpointPolicy.MUST_SAVE,
        }
        node.target = torch.ops.tilefuse.seeded_dropout.default
        node.args = (*node.args, seed)
