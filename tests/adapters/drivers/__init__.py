"""A module a framework, each with the same parts.

`instrument(name)` turns tracing on. `Driver(script, world, guard, name, helper, cap)` builds a real agent on a
scripted model. Its `sync`, `run` and `stream` each send one more message of the conversation, and return the answer.
"""
