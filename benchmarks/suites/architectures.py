"""Models of other kinds than those of the suite `models`, on the CPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.harness import Contest, Settings, timed, variants


class UNet(nn.Module):
    """Three levels of convolutions with group norms, on images or on volumes."""

    def __init__(self, axes: int, width: int) -> None:
        super().__init__()
        convolution = getattr(nn, f"Conv{axes}d")

        def layer(before: int, after: int) -> nn.Module:
            linear = convolution(before, after, 3, padding=1)
            return nn.Sequential(linear, nn.GroupNorm(8, after), nn.SiLU())

        def levels(*widths: tuple[int, int]) -> nn.ModuleList:
            return nn.ModuleList(nn.Sequential(layer(a, b), layer(b, b)) for a, b in widths)

        self.down = levels((3, width), (width, 2 * width), (2 * width, 4 * width))
        self.up = levels((6 * width, 2 * width), (3 * width, width))
        self.pool = getattr(nn, f"AvgPool{axes}d")(2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips: list[torch.Tensor] = []
        for level in self.down:
            skips.append(level(self.pool(skips[-1]) if skips else x))
        x = skips.pop()
        for level in self.up:
            x = level(torch.cat([F.interpolate(x, scale_factor=2.0), skips.pop()], 1))
        return x


def _inference(forward: Callable[..., Any], x: torch.Tensor, settings: Settings) -> Contest:
    return Contest({name: partial(fn, x) for name, fn in variants(forward, settings).items()})


def unet(settings: Settings) -> Contest:
    return _inference(UNet(2, 32), torch.randn(1, 3, 128, 128), settings)


def unet_3d(settings: Settings) -> Contest:
    return _inference(UNet(3, 16), torch.randn(1, 3, 32, 32, 32), settings)


def unet_train(settings: Settings) -> Contest:
    model, images = UNet(2, 32), torch.randn(4, 3, 64, 64)

    def step(forward: Callable[..., Any]) -> object:
        with torch.enable_grad():
            return list(torch.autograd.grad(forward(images).square().mean(), [*model.parameters()]))

    return Contest({name: partial(step, fn) for name, fn in variants(model, settings).items()})


def convnext(settings: Settings) -> Contest:
    from transformers import ConvNextConfig, ConvNextModel

    model = ConvNextModel(ConvNextConfig(layer_scale_init_value=1.0)).eval()
    return _inference(lambda x: model(x).last_hidden_state, torch.randn(1, 3, 224, 224), settings)


def wav2vec2(settings: Settings) -> Contest:
    from transformers import Wav2Vec2Config, Wav2Vec2Model

    model = Wav2Vec2Model(Wav2Vec2Config(num_hidden_layers=2)).eval()
    return _inference(lambda x: model(x).last_hidden_state, torch.randn(1, 32_000), settings)


def embedding_bags(settings: Settings) -> Contest:
    tables = [nn.EmbeddingBag(20_000, 64, mode="sum") for _ in range(12)]

    def forward(ids: torch.Tensor) -> torch.Tensor:
        return torch.cat([table(own) for table, own in zip(tables, ids, strict=True)], 1)

    return _inference(forward, torch.randint(20_000, (12, 1024, 10)), settings)


BENCHMARKS = [
    timed(make.__name__, make, devices=("cpu",))
    for make in (unet, unet_3d, unet_train, convnext, wav2vec2, embedding_bags)
]
