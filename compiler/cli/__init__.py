"""The `opc` command."""

from opc.compiler.cli.commands import main

__all__ = ["main"]
