"""Trains a 4-16-16-3 network on iris flowers, saves and reloads it, and serves it from eight threads.

python examples/iris.py    # after pip install '.[clients]'

The data is R. A. Fisher's (1936), in scikit-learn's copy.
"""

from __future__ import annotations

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from rich.progress import track
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split

import stridewise as sw
from stridewise import nn

STEPS, THREADS = 300, 8


class Classifier(nn.Module):
    """The scaling of its inputs is saved with its weights."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("centre", sw.zeros(4))
        self.register_buffer("spread", sw.ones(4))
        self.layers = nn.Sequential(
            nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 3)
        )

    def forward(self, sizes: sw.Tensor) -> sw.Tensor:
        return self.layers((sizes - self.centre) / self.spread)


def train(sizes: sw.Tensor, species: sw.Tensor) -> Classifier:
    model = Classifier()
    model.centre.copy_(sizes.mean(0))
    model.spread.copy_(sizes.std(0))
    optimiser = sw.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0.1)

    @sw.compile
    def step(sizes: sw.Tensor, species: sw.Tensor) -> None:
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(sizes), species).backward()
        optimiser.step()

    for _ in track(range(STEPS), "Training"):
        step(sizes, species)
    return model


def serve(path: Path, flowers: np.ndarray) -> list[int]:
    """Each flower is a request of its own."""
    model = Classifier().eval()
    model.load_state_dict(sw.load(path))

    @sw.no_grad()
    def answer(flower: np.ndarray) -> int:
        return model(sw.asarray(flower)).argmax().item()

    with ThreadPoolExecutor(THREADS) as pool:
        return list(track(pool.map(answer, flowers), "Serving ", total=len(flowers)))


def main() -> float:
    sw.random.seed(0)
    sizes, species = load_iris(return_X_y=True)
    seen, unseen, seen_species, unseen_species = train_test_split(
        sizes.astype(np.float32), species, test_size=0.3, stratify=species, random_state=0
    )
    model = train(sw.asarray(seen), sw.asarray(seen_species))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "iris.safetensors"
        sw.save(path, model.state_dict())
        right = int(np.sum(serve(path, unseen) == unseen_species))
    print(f"{right} of {len(unseen)} held-out flowers are right: {right / len(unseen):.1%}")
    return right / len(unseen)


if __name__ == "__main__":
    main()
