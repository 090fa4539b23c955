"""The files that tools/write_pytorch_samples.py wrote, and ways to change them."""

import zipfile
from pathlib import Path

import numpy as np

SAMPLES = Path(__file__).parents[1] / "models" / "pytorch_samples"


def calls_of(name):
    """The inputs and PyTorch's flattened outputs, for each recorded call."""
    calls = {}
    with np.load(SAMPLES / "calls.npz") as arrays:
        for key in arrays:
            file, number, side, _ = key.split()
            if file == name:
                array = arrays[key]
                value = array.item() if side == "in" and not array.ndim else array
                calls.setdefault(number, ([], []))[side == "out"].append(value)
    return list(calls.values())


def members_of(name):
    with zipfile.ZipFile(SAMPLES / name) as archive:
        return {member.partition("/")[2]: archive.read(member) for member in archive.namelist()}


def zipped(path, members, root="archive/", method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(root + name, data)
    return path


def edited(folder, name, member, old, new):
    """A copy of a sample with a change to one member, and valid checksums."""
    members = members_of(name)
    assert old in members[member]
    return zipped(folder / name, members | {member: members[member].replace(old, new)})
