"""Fits loop nests to a GPU.

`schedule.py` turns each nest into a parallel loop with one iteration for each thread, by one of
these plans:

- `threads.py`, for elementwise work and short reductions down columns. A thread takes 16
  aligned bytes, or else four elements that are a warp apart.
- `tiles.py`, for transposed operands. A block transposes a square tile in shared memory.
- `teams.py`, for rows with sweeps. Up to 1,024 threads share a row, keep it in registers or load it
  in batches, and reduce by shuffles and then through shared memory.
- `matmuls.py`. A block takes a tile of up to 128 by 128, and each thread up to 8 by 8 of it.
- `matrix_cores.py`, for 16-bit factors. The same tile is dealt to warps, as `fragments.py` says.
- `attention/`. A block takes a run of rows, and goes through the keys. Scores stay in registers.
- `scans.py`. Up to 8 threads share a row, and combine its elements in order.
- `counts.py`, for scatters that add integers atomically, in shared memory if the table is small.

`merge_sorts.py` gives each sort its own kernels, ahead of that.

Before fusion, `split_matmuls.py` and `split_scans.py` cut a deep matmul with few tiles, and a long
scan with few rows, into runs that proceed side by side. `group_scatters.py` sorts any other long
scatter by its places, so that each has a thread. `split_softmax.py` sums the exponentials of a row
that no block can hold in runs that one can. `spread_reductions.py` cuts reductions into stages.
"""
