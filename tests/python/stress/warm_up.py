"""The fork server imports this, so that no process that it makes pays for a first compile."""

import torch
from workloads import compiled, plain, sample, with_kernel

torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
compiled(plain, dynamic=True)(sample(4))  # No gradient: autograd refuses to run after a fork.
compiled(with_kernel)(sample(4))
torch._dynamo.reset()
