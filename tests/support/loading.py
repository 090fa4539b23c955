"""Datasets to load, and checks on what a loader leaves behind."""

import threading

from stridewise import data


class Computed(data.Dataset):
    def __init__(self, count, sample=lambda index: index):
        self.count, self.sample = count, sample

    def __getitem__(self, index):
        return self.sample(index)

    def __len__(self):
        return self.count


def lists(batches):
    return [batch.tolist() for batch in batches]


def flat(batches):
    return [item for batch in lists(batches) for item in batch]


def loader_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("stridewise-")]
