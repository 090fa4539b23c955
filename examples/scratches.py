"""Trains a U-Net to find scratches on textures, then runs it over a 1920x1080 frame in 256x256 tiles.

python examples/scratches.py [picture.png]    # after pip install '.[clients]'

The scratches are synthetic: this script draws them. The textures are scikit-image's photographs of brick,
grass and gravel, which are in the public domain (CC0). Their right-hand quarters are held out from training.
"""

from __future__ import annotations

import sys

import numpy as np
from PIL import Image, ImageDraw
from rich.progress import track
from skimage import data as photographs

import stridewise as sw
from stridewise import nn
from stridewise.data.vision import SlidingWindow
from stridewise.nn import functional

CROP, BATCH, STEPS = 48, 16, 900
FRAME, TILE, OVERLAP = (1080, 1920), 256, 32
SCRATCH_WEIGHT = 2.0  # of a scratched pixel in the loss, where the others have 1
TEXTURES = np.stack([photographs.brick(), photographs.grass(), photographs.gravel()]).astype(np.float32) / 255
SEEN, HELD_OUT = np.split(TEXTURES, [384], axis=2)


def scratched(
    texture: np.ndarray, count: int, length: float, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """The texture with bright, bent strokes of uneven strength, and their mask. Both get a channel axis."""
    canvas = Image.new("L", texture.shape[::-1])
    for _ in range(count):
        angles = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, 0.15, 8))
        moves = np.stack([np.cos(angles), np.sin(angles)], axis=1) * length * rng.uniform(0.5, 1) / 8
        points = rng.uniform(0, canvas.size) + np.cumsum(moves, axis=0) - moves.sum(0) / 2
        ImageDraw.Draw(canvas).line(
            points.ravel().tolist(), int(rng.integers(140, 230)), int(rng.integers(2, 5))
        )
    strength = np.asarray(canvas, np.float32) / 255
    image = texture + strength * (1 - texture) + 0.02 * rng.standard_normal(texture.shape, np.float32)
    return image[None], (strength > 0).astype(np.float32)[None]


class Crops(sw.data.Dataset):
    def __init__(self, textures: np.ndarray, count: int, seed: int) -> None:
        self.textures, self.count, self.seed = textures, count, seed

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        rng = np.random.default_rng([self.seed, index])
        which, top, left = rng.integers(np.subtract(self.textures.shape, (0, CROP, CROP)))
        crop = np.rot90(self.textures[which, top : top + CROP, left : left + CROP], rng.integers(4))
        return scratched(np.ascontiguousarray(crop[:: rng.choice([1, -1])]), rng.integers(3), CROP, rng)


def _block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()),
        *(nn.Conv2d(outputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()),
    )


class Level(nn.Module):
    """One resolution of a U-Net, and through `deeper` all the coarser ones."""

    def __init__(self, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.down = _block(inputs, width)
        self.deeper = Level(width, 2 * width, depth - 1) if depth > 1 else _block(width, 2 * width)
        self.widen = nn.ConvTranspose2d(2 * width, width, 2, stride=2)
        self.up = _block(2 * width, width)

    def forward(self, x: sw.Tensor) -> sw.Tensor:
        x = self.down(x)
        return self.up(sw.concat([x, self.widen(self.deeper(functional.max_pool2d(x, 2)))], axis=1))


def loss_of(logits: sw.Tensor, mask: sw.Tensor) -> sw.Tensor:
    """Dice over the whole batch plus cross-entropy, both weighted by pixel."""
    weights = 1 + (SCRATCH_WEIGHT - 1) * mask
    overlap = functional.dice_loss(logits.sigmoid(), mask, weights, dim=(0, 1, 2, 3))
    return overlap + functional.binary_cross_entropy_with_logits(logits, mask, weights)


def train() -> nn.Module:
    backbone, head = Level(1, 8, depth=2), nn.Conv2d(8, 1, 1)
    groups = [{"params": backbone.parameters()}, {"params": head.parameters(), "lr": 0.03}]
    model, optimiser = nn.Sequential(backbone, head), sw.optim.AdamW(groups, lr=0.01)
    schedule = sw.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)

    @sw.compile
    def step(images: sw.Tensor, masks: sw.Tensor) -> None:
        optimiser.zero_grad()
        loss_of(model(images), masks).backward()
        nn.utils.clip_grad_norm_(backbone.parameters(), 1.0)
        nn.utils.clip_grad_norm_(head.parameters(), 0.5)
        optimiser.step()

    for images, masks in track(sw.data.DataLoader(Crops(SEEN, STEPS * BATCH, 0), BATCH), "Training"):
        step(images, masks)
        schedule.step()
    return model.eval()


def dice(found: sw.Tensor, mask: sw.Tensor) -> float:
    return (2 * (found * mask).sum() / (found.sum() + mask.sum())).item()


def in_tiles(model: nn.Module, frame: sw.Tensor) -> sw.Tensor:
    window = SlidingWindow(FRAME, TILE, OVERLAP)
    tiles = track(window.tiles(frame), "Tiles   ", total=len(window))
    return window.stitch(model(tile[None])[0, 0] for tile in tiles) > 0


def draw(frame: np.ndarray, found: np.ndarray, mask: np.ndarray, path: str) -> None:
    """Green was found, red is a false alarm, and blue was missed."""
    picture = np.repeat(np.clip(frame * 255, 0, 255).astype(np.uint8)[..., None], 3, axis=2)
    picture[found & mask], picture[found & ~mask], picture[~found & mask] = (
        (0, 255, 0),
        (255, 0, 0),
        (0, 80, 255),
    )
    Image.fromarray(picture).save(path)


def main(path: str = "scratches.png") -> tuple[float, float]:
    sw.random.seed(0)
    model = train()
    strips = np.concatenate(HELD_OUT, axis=1)
    texture = np.pad(
        strips, [(0, size - own) for size, own in zip(FRAME, strips.shape, strict=True)], "symmetric"
    )
    frame, mask = scratched(texture, 120, 400, np.random.default_rng(2))
    with sw.no_grad():
        images, masks = next(iter(sw.data.DataLoader(Crops(HELD_OUT, 256, 1), 256)))
        found = in_tiles(model, sw.asarray(frame))
        scores = dice(model(images) > 0, masks), dice(found, sw.asarray(mask[0]))
    draw(frame[0], found.numpy(), mask[0] > 0, path)
    print(f"Dice is {scores[0]:.3f} on held-out crops, and {scores[1]:.3f} on the frame, drawn in {path}")
    return scores


if __name__ == "__main__":
    main(*sys.argv[1:2])
