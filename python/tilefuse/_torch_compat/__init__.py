"""Everything that depends on a version or a private module of PyTorch."""

import torch  # noqa: F401

from tilefuse._versions import warn_if_unsupported

# Before any private module is imported, so that the warning explains an ImportError.
warn_if_unsupported()
