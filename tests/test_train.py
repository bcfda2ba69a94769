import runpy
from pathlib import Path


def test_the_training_example_learns_with_one_program():
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples/train.py"))
    losses, accuracy = example["train"](150)
    assert losses[-1] < losses[0] / 10
    assert accuracy > 0.95
    assert len(example["step"].programs) == 1
