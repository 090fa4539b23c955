"""The hardware and the versions that a run's figures belong to."""

import os
import platform
import subprocess
from collections.abc import Iterable
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from stridewise_kernels.cuda.devices import runtime_for


def describe_machine(packages: Iterable[str]) -> dict[str, str]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return {
        "CPU": _processor(),
        "cores": str(cores),
        "system": f"{platform.system()} {platform.machine()}",
        "Python": platform.python_version(),
        **{package: _version(package) for package in ("stridewise", "numba", "numpy", *packages)},
        "date": datetime.now(UTC).date().isoformat(),
    }


def describe_gpu(device: str) -> dict[str, str]:
    return {"GPU": getattr(runtime_for(device), "model", device)} if device != "cpu" else {}


def _version(package: str) -> str:
    try:
        return metadata.version("cupy-cuda13x" if package == "cupy" else package.partition(".")[0])
    except metadata.PackageNotFoundError:
        return "unknown"


def _processor() -> str:
    try:
        if platform.system() == "Darwin":
            return subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    except (OSError, subprocess.CalledProcessError):
        pass
    return platform.processor() or platform.machine()
