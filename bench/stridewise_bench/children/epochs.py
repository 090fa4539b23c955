"""The child of a memory measurement: `python -m ... PHOTOS WORKERS EPOCHS` prints resident bytes by epoch."""

import json
import os
import sys
import tempfile
from pathlib import Path

from stridewise import data
from stridewise_bench.cases.loader import pipeline
from stridewise_bench.cases.photos import write_photos
from stridewise_bench.children.workloads import resident_bytes

_DISTINCT_PHOTOS = 16
_SAMPLES_AN_EPOCH = 256


def main(count: int, workers: int, epochs: int) -> None:
    """Each epoch draws the same number of samples, so that a large folder takes no longer."""
    with tempfile.TemporaryDirectory(prefix="stridewise-bench-") as root:
        paths = write_photos(Path(root), [0] * _DISTINCT_PHOTOS, 375, 500)
        for i in range(len(paths), count):
            os.link(paths[i % len(paths)], paths[0].with_stem(f"{i:06}"))
        dataset = data.ImageFolder(root, pipeline(data.vision, is_training=True))
        sampler = data.RandomSampler(dataset, num_samples=_SAMPLES_AN_EPOCH)
        loader, resident = data.DataLoader(dataset, 16, sampler=sampler, num_workers=workers), []
        for _ in range(epochs):
            resident.append(max(resident_bytes("VmRSS") for _ in loader))
    print(json.dumps(resident))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
