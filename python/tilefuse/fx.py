"""`torch.fx` for code that launches Triton kernels."""

from tilefuse._fx.rewrite import Matches, replace_pattern
from tilefuse._fx.trace import symbolic_trace

__all__ = ["Matches", "replace_pattern", "symbolic_trace"]
