"""What may use what, in C++ and in Python."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def reachable(box, uses):
    return {box}.union(*(reachable(used, uses) for used in uses[box] if used in uses))


def test_includes_point_one_way():
    """They follow the dependencies that CMakeLists.txt declares between the folders of src/."""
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


def private_names_in(source):
    """What it imports from private modules of others, and the private attributes that it reads."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            paths = [f"{getattr(node, 'module', '')}.{alias.name}" for alias in node.names]
            yield from (p for p in paths if "._" in p and not p.startswith("tilefuse"))
        elif isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr):
            name = ast.unparse(node)
            is_ours = f"self.{node.attr}" in source
            # `torch._assert` is documented, and an op's name is not Python's business.
            if not (is_ours or name == "torch._assert" or name.startswith("torch.ops.")):
                yield name


def test_only_the_adapters_use_private_parts_of_pytorch_and_triton():
    sample = "import torch._dynamo\nfrom triton import _C\nx._base"
    assert len(list(private_names_in(sample))) == 3
    for path in (ROOT / "python/tilefuse").rglob("*.py"):
        if path.parent.name not in ("_torch_compat", "_triton_compat"):
            assert list(private_names_in(path.read_text())) == [], path
