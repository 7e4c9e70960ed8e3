"""The harness times only what is right."""

import pytest
import torch

from benchmarks import report
from benchmarks.__main__ import discover, select
from benchmarks.harness import Contest, Result, Settings, compete

SETTINGS = Settings(torch.device("cpu"), peers=(), rounds=3, seconds_per_sample=1e-4)


def test_wrong_and_broken_contenders_get_no_time():
    x = torch.ones(4)
    contenders = {
        "eager": lambda: x,
        "right": lambda: x + 1e-6,
        "wrong": lambda: x + 1e-2,
        "nan": lambda: x * torch.nan,
        "broadcast": lambda: x[:1],
        "broken": lambda: x @ torch.ones(3),
    }
    result = compete(Contest(contenders), SETTINGS)
    assert {name: len(times) for name, times in result.seconds.items()} == {"eager": 3, "right": 3}
    assert set(result.failures) == {"wrong", "nan", "broadcast", "broken"}


def test_a_reference_allows_twice_eagers_error():
    x = torch.ones(4)
    contenders = {"eager": lambda: x + 0.1, "close": lambda: x - 0.15, "far": lambda: x + 0.25}
    assert set(compete(Contest(contenders, reference=lambda: x), SETTINGS).failures) == {"far"}


def test_ratios_pair_the_samples_of_a_round():
    result = Result({"eager": [2.0, 30.0, 4.0], "tilefuse": [1.0, 10.0, 1.0]})
    assert "3.00x (2.50 to 3.50)" in report.rows("name", result)


def test_selects_by_suite_or_name():
    names = list(discover("cpu"))
    assert select(names, ["bert", "models/bert"]) == ["models/bert"]
    assert select(names, ["fused"]) == [name for name in names if name.startswith("fused/")]
    with pytest.raises(SystemExit, match="No benchmark matches 'nothing'"):
        select(names, ["nothing"])
