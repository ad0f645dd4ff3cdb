"""The one error that ends a command."""

import click


class UserError(click.ClickException):
    """Something that the user can put right. The message says what stands in the way, and is all that they see."""
