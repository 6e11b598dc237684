"""The seconds of torchattacks' PGD-20 on PyTorch twins of `networks.py`, at its best batch.

`unseen.py --torch PYTHON` runs this, since PyTorch is no dependency of tfadv.
"""

import sys
import time
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torchattacks
from torch import nn


class Apply(nn.Module):
    """A function of some modules and of x."""

    def __init__(self, function: Any, *modules: nn.Module):
        super().__init__()
        self.function = function
        self.inner = nn.ModuleList(modules)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.function(*self.inner, x)


def lstm() -> list[nn.Module]:
    last = Apply(lambda cell, x: cell(x)[1][0][0], nn.LSTM(8, 64, batch_first=True))
    return [last, nn.Linear(64, 10)]


def cnn_lstm() -> list[nn.Module]:
    stack: list[nn.Module] = []
    for channels in (2, 64):
        stack += [nn.Conv1d(channels, 64, 7, padding=3), nn.ReLU(), nn.MaxPool1d(2)]
    cell = nn.LSTM(64, 64, batch_first=True)
    return [
        *stack,
        Apply(lambda cell, x: cell(x.transpose(1, 2))[1][0][0], cell),
        nn.Linear(64, 10),
    ]


def transformer() -> list[nn.Module]:
    blocks = [nn.TransformerEncoderLayer(64, 4, 128, 0, "gelu", batch_first=True) for _ in "12"]
    return [nn.Linear(16, 64), *blocks, Apply(lambda x: x.mean(1)), nn.Linear(64, 10)]


def mobilenet() -> list[nn.Module]:
    def unit(a: int, b: int, taps: int = 1, stride: int = 1, groups: int = 1) -> list[nn.Module]:
        conv = nn.Conv2d(a, b, taps, stride, taps // 2, groups=groups, bias=False)
        return [conv, nn.BatchNorm2d(b), nn.ReLU6(inplace=True)]

    stack = unit(3, 32, 3, 2)
    was = 32
    stages = zip((16, 24, 32, 64, 96, 160, 320), (1, 2, 3, 4, 3, 3, 1), "1222121", strict=True)
    for width, count, first in stages:
        for stride in [int(first)] + [1] * (count - 1):
            wide = was if width == 16 else 6 * was
            units = unit(was, wide) * (wide > was) + unit(wide, wide, 3, stride, wide)
            block = nn.Sequential(*units, *unit(wide, width)[:2])
            stack.append(Apply(lambda f, x: x + f(x), block) if was == width else block)
            was = width
    return [*stack, *unit(320, 1280), Apply(lambda x: x.mean((2, 3))), nn.Linear(1280, 10)]


def dense(*widths: int) -> list[nn.Module]:
    pairs = pairwise(widths)
    return [layer for a, b in pairs for layer in (nn.Linear(a, b), nn.ReLU())][:-1]


def convolutional(channels: tuple[int, ...], rank: int, *head: int) -> list[nn.Module]:
    conv, pool = (nn.Conv1d, nn.MaxPool1d) if rank == 1 else (nn.Conv2d, nn.MaxPool2d)
    stack = []
    for a, b in pairwise(channels):
        stack += [conv(a, b, 3, padding=1), *[nn.BatchNorm1d(b)] * (rank == 1), nn.ReLU(), pool(2)]
    return [*stack, nn.Flatten(), *dense(*head)]


TWINS: dict[str, tuple[Any, tuple[int, ...]]] = {
    "LSTM": (lstm, (64, 8)),
    "CNN with LSTM": (cnn_lstm, (2, 128)),
    "transformer": (transformer, (32, 16)),
    "MobileNetV2": (mobilenet, (3, 96, 96)),
    "wide dense": (partial(dense, 512, 2048, 2048, 10), (512,)),
    "radio CNN": (partial(convolutional, (2, *[64] * 7), 1, 512, 128, 128, 24), (2, 1024)),
    "LeNet-5": (partial(convolutional, (1, 8, 16), 2, 256, 128, 12), (1, 16, 16)),
    "small dense": (partial(dense, 23, 128, 64, 10), (23,)),
}


def main(name: str, rows: int) -> None:
    build, shape = TWINS[name]
    model = nn.Sequential(*build())
    x = torch.rand(rows, *shape)
    if len(shape) == 3:
        model, x = (each.to(memory_format=torch.channels_last) for each in (model, x))
    for module in model.modules():  # Statistics that fit the weights keep denormal numbers out.
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.momentum = 1.0
    model(torch.rand(16, *shape))
    model.eval().requires_grad_(False)

    def seconds(x: torch.Tensor, size: int, steps: int) -> float:
        attack = torchattacks.PGD(model, 0.02, 0.005, steps)
        began = time.perf_counter()
        for batch in x.split(size):
            attack(batch, torch.zeros(len(batch), dtype=torch.long))
        return time.perf_counter() - began

    sizes = {
        min(size, rows) for size in (2**n for n in range(3, 15)) if size * x[0].numel() <= 2**22
    }
    best = min(sizes, key=lambda n: min(seconds(x[:n], n, 2) for _ in "123") / n)
    print(seconds(x, best, 20))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
