"""Keeps a mask that treats all keys alike from costing a GPU its fused attention.

Models that pass no mask in eager often make one while they are traced, by expanding a column. No
fused kernel takes its strides, so PyTorch would trace the plain formula, score matrix and all.
"""

from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.nn.functional import scaled_dot_product_attention

from tilefuse._torch_compat.nodes import graphs_in


def _attend_by_rows(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor,
    *args: Any,
    **kwargs: Any,
) -> torch.Tensor:
    """A query that sees no key gives zeros. A product leaves NaN where the formula has it."""
    result = scaled_dot_product_attention(query, key, value, None, *args, **kwargs)
    return (result * attn_mask[..., :1]).contiguous()


def _has_row_mask(node: Node) -> bool:
    given = node.args[3] if len(node.args) > 3 else node.kwargs.get("attn_mask")
    mask = given.meta.get("example_value") if isinstance(given, Node) else None
    result = node.meta.get("example_value")
    if mask is None or result is None or mask.dtype != torch.bool or mask.dim() == 0:
        return False
    step = mask.stride(-1)
    return (
        isinstance(step, int)
        and step == 0
        and result.is_cuda
        and result.dtype in (torch.float16, torch.bfloat16)
        and bool(result.is_contiguous())
    )


def simplify_row_masks(module: GraphModule) -> None:
    """Rewrites a graph of Dynamo's, and those inside it."""
    for each in graphs_in(module):
        calls = each.graph.find_nodes(op="call_function", target=scaled_dot_product_attention)
        masked = list(filter(_has_row_mask, calls))
        for node in masked:
            with each.graph.inserting_before(node):
                simpler = each.graph.call_function(_attend_by_rows, node.args, node.kwargs)
            node.replace_all_uses_with(simpler, propagate_meta=True)
            each.graph.erase_node(node)
        if masked:
            each.recompile()
