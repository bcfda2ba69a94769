"""The plan for attention, which keeps its scores in registers.

A block takes a run of rows, and each warp a few tiles of them. The block goes through the keys in
steps, and brings each step's keys and values to shared memory. A warp multiplies its queries by the
keys, turns those scores into weights where they lie, and multiplies the weights by the values.
"""
