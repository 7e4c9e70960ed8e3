"""Checks that a wheel is small, needs only libraries that every Linux has, and hides LLVM."""

import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

LARGEST = 40 * 2**20
ALWAYS_THERE = re.compile(r"(lib(c|m|dl|rt|pthread|z|gcc_s|stdc\+\+)|ld-linux[\w-]*)\.so\.\d+")


def faults_of_module(module: str) -> list[str]:
    dynamic = subprocess.check_output(["readelf", "--dynamic", module], text=True)
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic)
    faults = [f"it needs {name}" for name in needed if not ALWAYS_THERE.fullmatch(name)]
    exported = subprocess.check_output(["nm", "--dynamic", "--defined-only", module], text=True)
    if "llvm" in exported.lower():
        faults.append("it exports symbols of LLVM, which would clash with Triton's")
    return faults


def main(wheel: Path) -> None:
    size = wheel.stat().st_size
    faults = [f"it is larger than {LARGEST >> 20} MiB"] if size > LARGEST else []
    with zipfile.ZipFile(wheel) as archive, tempfile.TemporaryDirectory() as folder:
        modules = [name for name in archive.namelist() if name.endswith(".so")]
        if len(modules) != 1:
            faults.append(f"it should hold one native module, but holds {modules}")
        for name in modules:
            faults += faults_of_module(archive.extract(name, folder))
    if faults:
        sys.exit(f"{wheel.name}: " + "; ".join(faults))
    print(f"{wheel.name}: {size / 2**20:.1f} MiB, and self-contained")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
