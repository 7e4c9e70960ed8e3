"""What PyTorch knows of a GPU."""

import torch


def architecture_of(device: torch.device | str | int) -> int:
    """Such as 90 for sm_90."""
    major, minor = torch.cuda.get_device_capability(device)
    return 10 * major + minor
