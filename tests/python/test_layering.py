"""Includes follow the dependencies that CMakeLists.txt declares between the folders of src/."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def reachable(box, uses):
    return {box}.union(*(reachable(used, uses) for used in uses[box] if used in uses))


def test_includes_point_one_way():
    declared = re.findall(
        r"^tilefuse_box\((\w+)(.*)\)", (ROOT / "CMakeLists.txt").read_text(), re.M
    )
    uses = {box: rest.split() for box, rest in declared}
    uses["deploy"] = ["package"]  # Its targets are in cmake/Deploy.cmake.
    assert set(uses) == {folder.name for folder in (ROOT / "src").iterdir()}
    for box in uses:
        allowed = reachable(box, uses) | {"cpu": {"llvm"}, "deploy": {"tilefuse"}}.get(box, set())
        for path in (ROOT / "src" / box).rglob("*.*"):
            included = re.findall(r'^#include (?:"|<(?=llvm/))(\w+)/', path.read_text(), re.M)
            assert set(included) <= allowed, path
