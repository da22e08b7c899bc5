"""What a task's network is given, where that is more than the observations as they come."""


class Input:
    """A signal that a policy works out from observations and from its own actions."""
