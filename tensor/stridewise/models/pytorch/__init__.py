"""TorchScript and `torch.export` files, read without PyTorch."""

from __future__ import annotations

from pathlib import Path
from typing import IO

from stridewise.device import CPU, Device
from stridewise.interop.pytorch import checkpoints
from stridewise.interop.pytorch.archive import Archive
from stridewise.models.errors import ModelFileError, UnsupportedModelError, weights_only
from stridewise.models.limits import Budget
from stridewise.models.program import Program
from stridewise.models.pytorch.building import Builder


def _read(file: IO[bytes], budget: Budget, device: Device) -> Program:
    # A checkpoint is read only to tell a state dict from a pickled model, which raises its own error.
    if file.read(2) != b"PK":
        checkpoints.from_legacy(file, budget, CPU)
    elif not (archive := Archive(file, budget)).holds_model:
        checkpoints.from_archive(archive, CPU)
    elif "constants.pkl" in archive:
        from stridewise.models.pytorch.script.program import read_script

        return read_script(archive, Builder(device, budget))
    else:
        from stridewise.models.pytorch.exported.program import read_exported

        return read_exported(archive, Builder(device, budget))
    raise weights_only("a state dict or checkpoint")


def read(path: Path, device: Device) -> Program:
    with path.open("rb") as file:
        try:
            return _read(file, Budget(path.stat().st_size), device)
        except ModelFileError:
            raise
        except NotImplementedError as error:
            raise UnsupportedModelError(str(error)) from error
        except RecursionError:
            raise ModelFileError("the model is damaged, or nested too deeply") from None
        except ValueError as error:
            raise ModelFileError(str(error)) from error
        except (LookupError, TypeError, AttributeError, ArithmeticError) as error:
            # The file's JSON or code lacks a part, or has one of the wrong type.
            raise ModelFileError(f"the model is damaged ({type(error).__name__}: {error})") from error
