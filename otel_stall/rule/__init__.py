"""The stall rule: fingerprints, policy and counting. Standard library only, with no I/O and no clock."""
