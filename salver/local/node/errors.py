"""Why a container cannot start, in a kubelet's words."""


class CannotStart(Exception):
    """The node tries again, and meanwhile shows `reason` and the message as the container's waiting state."""

    reason = "CreateContainerConfigError"


class CannotPull(CannotStart):
    reason = "ErrImagePull"
