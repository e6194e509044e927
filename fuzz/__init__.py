"""Coverage-guided fuzzing of all that reads untrusted input. See `fuzz/run.py`."""
