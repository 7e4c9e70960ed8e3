"""The releases of PyTorch and Triton that the tests have passed on."""

import sys
import warnings

_SUPPORTED = {"torch": ((2, 11), (2, 16)), "triton": ((3, 6), (3, 9))}
_checked: set[str] = set()


def warn_if_unsupported() -> None:
    """Warns once of the libraries that have been imported. Their private parts change often."""
    complaints = []
    for name, (oldest, newest) in _SUPPORTED.items():
        if name in _checked or not (version := getattr(sys.modules.get(name), "__version__", "")):
            continue
        _checked.add(name)
        release = tuple(int(part) if part.isdecimal() else 0 for part in version.split(".")[:2])
        if not oldest <= release <= newest:
            first, last = (".".join(map(str, end)) for end in (oldest, newest))
            complaints.append(f"{name} {first} to {last}, but this is {version}")
    if complaints:
        warnings.warn(
            f"Tilefuse supports {', and '.join(complaints)}. It may fail or give wrong results.",
            stacklevel=2,
        )
