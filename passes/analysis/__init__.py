"""What passes ask of the IR: layouts, loop domains and costs. Nothing here is a pass."""
