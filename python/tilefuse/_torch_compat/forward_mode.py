"""Forward-mode autograd, whose tangents a compiled graph would drop."""

from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import GlobalStateSource
from torch._guards import TracingContext
from torch.autograd import forward_ad


def is_on() -> bool:
    """Whether the caller is in a `dual_level`. Dynamo compiles again when that changes."""
    context = TracingContext.try_get()
    if context is not None and context.guards_context is not None:
        install_guard(GlobalStateSource().make_guard(GuardBuilder.DUAL_LEVEL))
    return forward_ad._current_level >= 0
