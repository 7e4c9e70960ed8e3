"""Users' Triton kernels inside compiled graphs.

A launch passes through these, in order:

    launch   what `kernel[grid](...)` asks for, with its decorators worked out
    ops      the two PyTorch ops that carry it through Dynamo and AOTAutograd
    site     its operands, its TTIR and what it writes, as the core wants them
"""
