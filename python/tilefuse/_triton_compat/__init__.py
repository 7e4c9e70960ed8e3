"""All that depends on Triton's version or on its private modules, one file per topic."""

# Triton imports our back end, which must not find one of these modules half made.
import triton  # noqa: F401
