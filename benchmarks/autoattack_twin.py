"""Standard AutoAttack on the PyTorch twin of a chain of Keras layers.

`autoattack.py` runs this in a Python of its own, since PyTorch is no dependency of tfadv. The
argument is its file of one job, which is replaced by the seconds and the examples.
"""

import math
import pickle
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pyautoattack import AutoAttack
from torch import nn
from torch.nn import functional

Step = Callable[[torch.Tensor], torch.Tensor]

_BATCH_SIZES = (25, 50, 100, 250, 500, 2000)
_ACTIVATIONS: dict[str, Step] = {"relu": torch.relu, "selu": torch.selu}


def steps_of(kind: str, config: dict[str, Any], weights: list[np.ndarray]) -> list[Step]:
    """One layer, on (batch, channels, height, width). A signal has a height of 1."""
    tensors = [torch.tensor(weight) for weight in weights]
    name = "relu" if kind == "ReLU" else config.get("activation")
    activation = [_ACTIVATIONS[name]] if name in _ACTIVATIONS else []
    match kind:
        case "Conv1D" | "Conv2D":
            kernel = tensors[0] if kind == "Conv2D" else tensors[0][None]
            kernel = kernel.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
            bias = tensors[1] if config["use_bias"] else None
            stride = config["strides"][0]
            padding = [max(taps - stride, 0) // 2 for taps in kernel.shape[2:]]
            return [lambda x: functional.conv2d(x, kernel, bias, stride, padding), *activation]
        case "BatchNormalization":
            gamma, beta, mean, variance = tensors
            settings = {"weight": gamma, "bias": beta, "eps": config["epsilon"]}
            return [lambda x: functional.batch_norm(x, mean, variance, **settings)]
        case "Normalization":
            mean, variance = (torch.tensor(config[k])[:, None, None] for k in ("mean", "variance"))
            return [lambda x: (x - mean) / variance.sqrt()]
        case "MaxPooling1D":
            return [lambda x: functional.max_pool2d(x, (1, config["pool_size"][0]))]
        case "Flatten":
            return [lambda x: x.permute(0, 2, 3, 1).flatten(1)]
        case "Dense":
            return [lambda x: torch.addmm(tensors[1], x, tensors[0]), *activation]
    return activation  # An input, dropout or ReLU. A softmax is left out.


class Twin(nn.Module):
    """It takes square images in [0, 1], as AutoAttack requires, whatever the samples are."""

    def __init__(self, job: dict[str, Any]):
        super().__init__()
        self.steps = [step for layer in job["layers"] for step in steps_of(*layer)]
        self.low, self.high = job["bounds"]
        self.shape = job["x"].shape[1:]
        self.channels = self.shape[-1] if len(self.shape) > 1 else 1
        self.points = math.prod(self.shape) // self.channels
        self.side = math.isqrt(self.points - 1) + 1

    def as_images(self, x: np.ndarray) -> torch.Tensor:
        lines = torch.tensor((x - self.low) / (self.high - self.low), dtype=torch.float32)
        lines = lines.reshape(len(x), self.points, self.channels).transpose(1, 2)
        lines = functional.pad(lines, (0, self.side**2 - self.points), value=0.5)
        return lines.reshape(len(x), self.channels, self.side, self.side).contiguous()

    def own_units(self, images: torch.Tensor) -> torch.Tensor:
        if (self.low, self.high) != (0, 1):
            images = images * (self.high - self.low) + self.low
        if len(self.shape) == 3:
            return images
        lines = images.flatten(2)[..., : self.points]
        return lines[:, 0] if len(self.shape) == 1 else lines[:, :, None]

    def as_samples(self, images: torch.Tensor) -> np.ndarray:
        return self.own_units(images).movedim(1, -1).reshape(-1, *self.shape).numpy()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        x = self.own_units(images)
        for step in self.steps:
            x = step(x)
        return x


def best_batch_size(twin: Twin, images: torch.Tensor) -> int:
    """The size at which a gradient is fastest for each sample."""

    def seconds(size: int) -> float:
        batch = images[:size].clone().requires_grad_()
        began = time.perf_counter()
        twin(batch).sum().backward()
        return (time.perf_counter() - began) / len(batch)

    return min(_BATCH_SIZES, key=lambda size: min(seconds(size) for _ in range(10)))


def main(path: Path) -> None:
    job = pickle.loads(path.read_bytes())
    twin = Twin(job).eval()
    images = twin.as_images(job["x"])
    np.testing.assert_allclose(twin(images), job["logits"], atol=1e-4 * abs(job["logits"]).max())
    eps = job["eps"] / (twin.high - twin.low)
    attack = AutoAttack(twin, norm={"linf": "Linf", "l2": "L2"}[job["norm"]], eps=eps, seed=0)
    rivals = min(job["logits"].shape[1] - 1, 9)
    attack.apgd_targeted.n_target_classes = attack.fab.n_target_classes = rivals
    batch_size = best_batch_size(twin, images)
    began = time.perf_counter()
    examples, _ = attack.run_standard_evaluation(
        images, torch.tensor(job["y"]), batch_size=batch_size
    )
    seconds = time.perf_counter() - began
    path.write_bytes(pickle.dumps((seconds, twin.as_samples(examples))))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
