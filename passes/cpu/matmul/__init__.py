"""Blocks, packs and chains a CPU's matmuls.

`tile.py` cuts a matmul into tiles, whose sizes `sizes.py` fits to the caches. Within a tile,
`kernel.multiply` keeps six rows of one to four vectors of sums in registers.

- The left operand is read in place if it can be. The right one is usually packed into panels, a
  block at a time (`operands.py`).
- A constant right operand is packed when the program is loaded, once for all programs.
- With few rows, reading the right operand takes as long as multiplying by it. So it is read in
  place, or its next block is prefetched. If it is transposed, rows and columns are exchanged, so
  that only the small operand and the result need transposing.
- A symmetric result takes only half of its tiles (`symmetry.py`).
- Before all this, `chain.py` joins the matmuls of attention, so that they run by blocks of rows.
"""
