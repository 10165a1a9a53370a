"""From the user's files to a saved model and its held-out score: `torch_scripts.py KIND TRAIN HELD_OUT`.

Each is a strong, quick model for its kind of data, under one short cycle of the learning rate. It scores only once.
"""

import sys
from collections.abc import Callable
from math import ceil

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


def fit(model: nn.Module, loss: Callable[[Tensor], Tensor], count: int, epochs: int, batch: int, rate: float) -> None:
    """`loss` takes the ids of a batch."""
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, epochs * ceil(count / batch), pct_start=0.2)
    for _ in range(epochs):
        for ids in torch.randperm(count).split(batch):
            optimizer.zero_grad()
            loss(ids).backward()
            optimizer.step()
            schedule.step()
    torch.save(model.eval().state_dict(), "peer.pt")
    torch.set_grad_enabled(False)


def table(*paths: str) -> Tensor:
    """The log loss on Adult of an MLP over one-hot categories, scaled numbers and their logarithms."""
    import pandas as pd

    frames = [pd.read_csv(path, header=None, skipinitialspace=True) for path in paths]
    frame, count = pd.concat(frames), len(frames[0])
    y = torch.tensor(frame.pop(frame.columns[-1]).str.startswith(">").to_numpy(), dtype=torch.int64)
    numbers = frame.select_dtypes("number").to_numpy("float32")
    numbers = np.hstack([numbers, np.log1p(numbers)])
    numbers = (numbers - numbers[:count].mean(0)) / numbers[:count].std(0)
    x = torch.tensor(np.hstack([numbers, pd.get_dummies(frame.select_dtypes(exclude="number")).to_numpy("float32")]))
    model = nn.Sequential(nn.Linear(x.shape[1], 128), nn.SiLU(), nn.Linear(128, 128), nn.SiLU(), nn.Linear(128, 2))
    fit(model, lambda ids: functional.cross_entropy(model(x[ids]), y[ids]), count, 8, 256, 1e-2)
    return functional.cross_entropy(model(x[count:]), y[count:])


def series(*paths: str, window: int = 336, steps: int = 96) -> Tensor:
    """The standardised MSE on ETTh1 of one linear map for all columns, with each window's mean removed."""
    values = [np.loadtxt(path, np.float32, delimiter=",", skiprows=1, usecols=range(1, 8)) for path in paths]
    scaled = [torch.tensor((x - values[0].mean(0)) / values[0].std(0)).T.contiguous() for x in values]
    train, held_out = (x.unfold(1, window + steps, 1) for x in scaled)
    model = nn.Linear(window, steps)
    nn.init.zeros_(model.weight)

    def error(windows: Tensor) -> Tensor:
        past, future = windows.split([window, steps], -1)
        level = past.mean(-1, keepdim=True)
        return functional.mse_loss(model(past - level) + level, future)

    fit(model, lambda ids: error(train[:, ids]), train.shape[1], 5, 64, 3e-3)
    return error(held_out)


def text(*paths: str) -> Tensor:
    """The accuracy on banking77 of a linear layer over TF-IDF of words, word pairs and 2 to 5 characters."""
    import pandas as pd
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_union

    train, held_out = map(pd.read_csv, paths)
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, min_df=2, dtype=np.float32)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, min_df=2, dtype=np.float32)
    union = make_union(words, characters)
    x, held_x = union.fit_transform(train.text).tocsr(), union.transform(held_out.text).tocsr()
    y = torch.tensor(pd.concat([train, held_out]).category.factorize()[0])
    model = nn.EmbeddingBag(x.shape[1], int(y.max()) + 1, mode="sum", include_last_offset=True)
    nn.init.zeros_(model.weight)

    def logits(rows: object) -> Tensor:
        found: Tensor = model(*(torch.from_numpy(getattr(rows, name)) for name in ("indices", "indptr", "data")))
        return found

    fit(model, lambda ids: functional.cross_entropy(logits(x[ids.numpy()]), y[ids]), len(train), 5, 256, 0.1)
    return (logits(held_x).argmax(1) == y[len(train) :]).float().mean()


def images(*paths: str) -> Tensor:
    """The accuracy on MNIST of a batch-normalised CNN, with channels last, and each batch shifted at random."""
    (x, y), (held_x, held_y) = (
        (torch.tensor(arrays["x"]).reshape(-1, 1, 28, 28) / 255, torch.tensor(arrays["y"]).long())
        for arrays in map(np.load, paths)
    )
    blocks = [
        (nn.Conv2d(before, after, 3, bias=False), nn.MaxPool2d(2), nn.BatchNorm2d(after), nn.ReLU(inplace=True))
        for before, after in ((1, 16), (16, 32))
    ]
    model = nn.Sequential(*blocks[0], *blocks[1], nn.Flatten(), nn.Linear(5 * 5 * 32, 10))
    model.to(memory_format=torch.channels_last)

    def loss(ids: Tensor) -> Tensor:
        shifted = x[ids].roll(torch.randint(-1, 2, (2,)).tolist(), (2, 3))
        return functional.cross_entropy(model(shifted), y[ids])

    fit(model, loss, len(x), 8, 64, 1e-2)
    return (torch.cat([model(part).argmax(1) for part in held_x.split(256)]) == held_y).float().mean()


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    print(float(globals()[sys.argv[1]](*sys.argv[2:])))
