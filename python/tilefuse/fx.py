"""`torch.fx` for code that launches Triton kernels."""

from tilefuse._fx.rewrite import replace_pattern
from tilefuse._fx.trace import symbolic_trace

__all__ = ["replace_pattern", "symbolic_trace"]
