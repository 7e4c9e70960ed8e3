"""Runs clang-tidy on the project's C++ files, skipping those that passed before.

A file counts as unchanged if its preprocessed text, its flags, the checks and clang-tidy itself
are. Passes are remembered in the user's cache folder, so that other checkouts gain from them too.
"""

import argparse
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TIDY = "clang-tidy-19"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tilefuse-lint")


def fingerprint(entry: dict[str, str], setup: bytes) -> str:
    command = shlex.split(entry["command"])
    output = command.index("-o")
    del command[output : output + 2]
    # Comments stay in, because they can switch checks off.
    text = subprocess.run(
        [*command, "-E", "-P", "-C"], cwd=entry["directory"], capture_output=True, check=False
    ).stdout
    whole = shlex.join(command).encode() + Path(entry["file"]).read_bytes() + text
    return hashlib.sha256(setup + whole.replace(bytes(ROOT), b"")).hexdigest()


def check(entry: dict[str, str], build: Path, setup: bytes) -> bool:
    stamp = CACHE / fingerprint(entry, setup)
    if stamp.exists():
        return True
    result = subprocess.run(
        [TIDY, "--quiet", "-p", build, entry["file"]], capture_output=True, text=True, check=False
    )
    name = Path(entry["file"]).relative_to(ROOT)
    if result.returncode != 0:
        print(f"{name}: failed\n{result.stdout}{result.stderr}", flush=True)
        return False
    print(f"{name}: passed", flush=True)
    stamp.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder with compile_commands.json")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()

    ours = [ROOT / "src", ROOT / "python", ROOT / "tests"]
    entries = [
        entry
        for entry in json.loads((arguments.build / "compile_commands.json").read_text())
        if any(Path(entry["file"]).is_relative_to(folder) for folder in ours)
    ]
    if not entries:
        sys.exit(f"{arguments.build} compiles no file of {ROOT}")
    setup = subprocess.check_output([TIDY, "--version"]) + (ROOT / ".clang-tidy").read_bytes()
    CACHE.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        passed = list(pool.map(lambda entry: check(entry, arguments.build, setup), entries))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} files are clean")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
