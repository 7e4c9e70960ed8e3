"""Lets a test name a line of its own source."""

import inspect
from pathlib import Path


def line_of(mark):
    """Such as "/path/test_x.py:12", for the caller's line that ends in the comment `# mark`."""
    file = inspect.stack()[1].filename
    lines = Path(file).read_text().splitlines()
    (number,) = [n for n, line in enumerate(lines, 1) if line.endswith(f"  # {mark}")]
    return f"{file}:{number}"
