"""What tracing would lose is kept or refused."""

import pytest
import torch
from exporting import exported

import tilefuse


class Stateful(torch.nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.position, self.plain = step, 0, torch.zeros(2)
        self.register_buffer("kept", torch.zeros(2))

    def forward(self, x):
        return self.step(self, x)


@pytest.mark.filterwarnings("ignore:The tensor attribute")
@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda m, x: setattr(m, "position", m.position + 1) or x + 1, "assigns to 'position'"),
        (lambda m, x: setattr(m, "plain", m.plain + x) or x + 1, "assigns to 'plain'"),
        (lambda m, x: setattr(m, "kept", x.double()) or x + 1, "dtype or the sizes of 'kept'"),
        (lambda m, x: setattr(m.kept, "data", x) or x + 1, "`.data`"),
    ],
)
def test_assignments_that_would_be_lost(path, step, message):
    model = Stateful(step)
    with pytest.raises(tilefuse.UnsupportedError, match=message):
        exported(path, model, torch.ones(2))
    assert model.position == 0


def test_a_buffer_that_is_assigned_anew(path):
    def delay(model, x):
        old, model.kept = model.kept, x * 2
        return old

    package = exported(path, Stateful(delay), torch.ones(2))
    assert [package(torch.ones(2) * n)[0] for n in (1, 2, 3)] == [0, 2, 4]


def test_defaults_the_order_of_keys_and_a_branch_on_one(path):
    def function(parts, scale=2.0, mask=None):
        a, b = parts.values()
        return a if a.shape[0] == 1 else a * scale - b

    x, dynamic = torch.ones(3), {0: torch.export.Dim.DYNAMIC}
    parts, shapes = {"a": x, "b": x}, ({"a": dynamic, "b": dynamic}, None)
    package = exported(path, function, parts, 3.0, dynamic_shapes=shapes)
    assert package(parts, 3.0, mask=None).tolist() == [2, 2, 2]
    with pytest.raises(TypeError, match=r"needs scale=3\.0"):
        package(parts)
    with pytest.raises(TypeError, match="in this order"):
        package({"b": x, "a": x}, 3.0)
    with pytest.raises(ValueError, match="at least 2"):
        package({"a": x[:1], "b": x[:1]}, 3.0)
