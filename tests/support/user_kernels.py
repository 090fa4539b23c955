"""GPU kernels as a user would write them."""

from stridewise.lab import gpu


@gpu.kernel
def block_sums(out, x):
    """For blocks of 128 threads."""
    thread, warps = gpu.thread_index(), gpu.shared(4, x.dtype)
    total = 0
    for i in range(gpu.block_index() * 128 + thread, len(x), out.size * 128):
        total += x[i]
    step = 16
    while step:
        total += gpu.shuffle(total, thread ^ step)
        step //= 2
    if thread % 32 == 0:
        warps[thread // 32] = total
    gpu.barrier()
    if thread == 0:
        for warp in range(4):
            out[gpu.block_index()] += warps[warp]


@gpu.kernel
def tiled_matmul(out, a, b, tile=16):
    (m, k), n = a.shape, b.shape[1]
    y, x = divmod(gpu.thread_index(), tile)
    block_row, block_column = divmod(gpu.block_index(), (n + tile - 1) // tile)
    row, column = block_row * tile + y, block_column * tile + x
    a_tile, b_tile = gpu.shared((tile, tile), a.dtype), gpu.shared((tile, tile), b.dtype)
    total = 0.0
    for start in range(0, k, tile):
        a_tile[y, x] = a[row, start + x] if row < m and start + x < k else 0
        b_tile[y, x] = b[start + y, column] if start + y < k and column < n else 0
        gpu.barrier()
        for i in range(tile):
            total += a_tile[y, i] * b_tile[i, x]
        gpu.barrier()
    if row < m and column < n:
        out[row, column] = total
