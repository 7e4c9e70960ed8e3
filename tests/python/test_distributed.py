"""Two Gloo processes on loopback, or NCCL alone, against one process."""

import os
import subprocess
import sys
from pathlib import Path

WORKER = Path(__file__).with_name("distributed_worker.py")


def test_collectives_overlap_and_parallel_training_matches(device, tmp_path):
    world = 1 if device == "cuda" else 2
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    ranks = [
        subprocess.Popen(
            [sys.executable, WORKER, str(rank), str(world), device, tmp_path / "meeting"],
            env=environment | {"OMP_NUM_THREADS": "1"},
        )
        for rank in range(world)
    ]
    try:
        assert [rank.wait(timeout=600) for rank in ranks] == [0] * world
    finally:
        for rank in ranks:
            rank.kill()
