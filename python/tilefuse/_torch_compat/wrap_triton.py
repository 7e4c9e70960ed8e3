"""`torch.library.wrap_triton`, which records launches in its own way unless it is switched off."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch._library.triton as library


def switched_off() -> contextlib.AbstractContextManager[Any]:
    """Inside it, on this thread, `wrap_triton(kernel)` launches as `kernel` does."""
    return library.set_wrap_triton_enabled(False)


def switch_off_whenever(condition: Callable[[], bool]) -> None:
    is_enabled = library.is_wrap_triton_enabled
    library.is_wrap_triton_enabled = lambda: is_enabled() and not condition()
