"""All that depends on Triton's version or on its private modules, one file per topic."""
