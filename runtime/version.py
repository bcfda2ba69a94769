"""opc's own version. It is here so that any layer can read it."""

VERSION = "0.2.0"
