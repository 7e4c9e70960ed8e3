"""Checks that a wheel is small, needs only libraries that every Linux has, and hides LLVM."""

import fnmatch
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

LARGEST = 40 * 2**20
NATIVE = (
    "tilefuse/_core.*.so",
    "tilefuse/lib/libtilefuse_runtime.so",
    "*.data/scripts/tilefuse-run",
)
FOR_C = ("tilefuse/include/tilefuse/runtime.h", "tilefuse/lib/cmake/Tilefuse/TilefuseConfig.cmake")
TYPES = ("tilefuse/py.typed", "tilefuse/_core.pyi")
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
        for pattern in (*NATIVE, *FOR_C, *TYPES):
            if len(found := fnmatch.filter(archive.namelist(), pattern)) != 1:
                faults.append(f"it should hold one {pattern}, but holds {found}")
        for name in (name for each in NATIVE for name in fnmatch.filter(archive.namelist(), each)):
            faults += faults_of_module(archive.extract(name, folder))
    if faults:
        sys.exit(f"{wheel.name}: " + "; ".join(faults))
    print(f"{wheel.name}: {size / 2**20:.1f} MiB, and self-contained")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
