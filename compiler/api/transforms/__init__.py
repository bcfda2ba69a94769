"""`opc.grad` and its relatives. Inside a trace they record operations; outside, they compile."""
