"""Everything that depends on a version or a private module of PyTorch."""
