"""For opc's own commands, whose SOURCE is `examples/language_model/distilgpt2.py:generate`."""

import checkpoint

generate = checkpoint.load(checkpoint.find()).generate
