"""The networks that the benchmarks and the tests against PyTorch run, and their exported files.

`NETWORKS` needs no PyTorch. `build` imports it, and so does `export` unless the file is already cached.
"""

from stridewise_bench.networks.catalogue import NETWORKS, Network, build
from stridewise_bench.networks.exports import FORMATS, export

__all__ = ["FORMATS", "NETWORKS", "Network", "build", "export"]
