"""The schedule for GPUs. `schedule.py` is the pass, and the rest plan its nests."""
