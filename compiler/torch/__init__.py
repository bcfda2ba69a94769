"""The backend of `torch.compile`. `backend.py` has its steps in order."""
