"""What the package raises and warns."""


class Error(Exception):
    """Something that the caller can put right. The message names the cause and the remedy."""


class Notice(UserWarning):
    """The call went ahead, but not quite as asked."""
