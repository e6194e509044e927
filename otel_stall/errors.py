"""The one error for input that a user can put right."""


class InputError(ValueError):
    """A bad file, policy, store or argument. The message names the place, the cause and, where it can, the fix."""
