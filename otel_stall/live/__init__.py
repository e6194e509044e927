"""The rule applied to running agents: the monitor, and its two doors, the processor and the guard."""
