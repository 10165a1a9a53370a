"""A PyTorch training loop with no DataLoader: batches are gathered from tensors in RAM, and Adam is fused."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.measuring import seconds
from benchmarks.peers import fastest

BATCH = 64


class _Recurrent(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.lstm, self.output = nn.LSTM(channels, 64, batch_first=True), nn.Linear(64, 10)

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.output(self.lstm(x)[1][0][0])
        return logits


class _Convolutional(nn.Module):
    """With the same savings as ours: bytes in, channels last, no unused pixels, and ReLU after the pool."""

    def __init__(self) -> None:
        super().__init__()
        blocks = [(nn.Conv2d(*widths, 3), nn.MaxPool2d(2), nn.ReLU(inplace=True)) for widths in ((1, 16), (16, 32))]
        self.body, self.output = nn.Sequential(*blocks[0], *blocks[1]), nn.Linear(5 * 5 * 32, 10)
        self.body.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        maps = self.body((x[:, :26, :26] / 255).permute(0, 3, 1, 2))
        logits: Tensor = self.output(maps.permute(0, 2, 3, 1).flatten(1))
        return logits


def _network(name: str, channels: int) -> nn.Module:
    if name == "mlp":
        hidden = [nn.Linear(channels, 128), nn.ReLU(inplace=True), nn.Linear(128, 64), nn.ReLU(inplace=True)]
        return nn.Sequential(*hidden, nn.Linear(64, 10))
    return _Recurrent(channels) if name == "lstm" else _Convolutional()


def rates(name: str, path: str) -> dict[str, float]:
    x, y = (torch.from_numpy(np.load(path)[key]) for key in "xy")
    model, labels = _network(name, x.shape[-1]), y.long()
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    torch.set_flush_denormal(True)

    def epoch(count: int) -> None:
        for ids in torch.randperm(len(x))[:count].split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x.index_select(0, ids)), labels.index_select(0, ids)).backward()
            optimizer.step()

    def variant(threads: int, whole: bool) -> float:
        torch.set_num_threads(threads)
        epoch(8 * BATCH)
        count = len(x) if whole else len(x) // 8
        return count / seconds(lambda: epoch(count), 2, warm=False)

    return fastest({f"PyTorch, {n} thread(s)": partial(variant, n) for n in {1, torch.get_num_threads()}})
