"""Datasets, samplers and a loader on threads, under PyTorch's names."""

from stridewise.data import vision
from stridewise.data.batching import BatchSampler, TokenBatchSampler
from stridewise.data.cache import CachedDataset
from stridewise.data.collate import Padded, default_collate, pad_collate
from stridewise.data.datasets import (
    ConcatDataset,
    Dataset,
    IterableDataset,
    Subset,
    TensorDataset,
    random_split,
)
from stridewise.data.describing import describe
from stridewise.data.faults import SampleError, SampleTimeoutError
from stridewise.data.images import CSVImageDataset, ImageFolder
from stridewise.data.loader import DataLoader
from stridewise.data.metrics import Metrics
from stridewise.data.randomness import rng
from stridewise.data.samplers import (
    DistributedSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from stridewise.data.threads import get_worker_info

__all__ = [
    "BatchSampler",
    "CSVImageDataset",
    "CachedDataset",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "DistributedSampler",
    "ImageFolder",
    "IterableDataset",
    "Metrics",
    "Padded",
    "RandomSampler",
    "SampleError",
    "SampleTimeoutError",
    "Sampler",
    "SequentialSampler",
    "Subset",
    "SubsetRandomSampler",
    "TensorDataset",
    "TokenBatchSampler",
    "WeightedRandomSampler",
    "default_collate",
    "describe",
    "get_worker_info",
    "pad_collate",
    "random_split",
    "rng",
    "vision",
]
