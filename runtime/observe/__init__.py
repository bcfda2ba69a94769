"""Hooks, profiles, watches and memory statistics. None of it is imported until it is used.

Profiles record in C, into bounded logs. The other tools wrap each launch, and need no compiler,
since a program's interface describes its kernels. Only the search for a NaN's cause loads one.
"""
