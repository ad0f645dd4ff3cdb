"""How a download ends when it does not end well.

DownloadError        the user must change something, or wait
    Refused          the store answered that it will not
    StartAgain       what has arrived is useless, but a new beginning may do
Abandoned            nobody wants the model any more
"""


class DownloadError(Exception):
    """A model could not be fetched. The message is shown to the user."""


class Refused(DownloadError):
    """The credentials do not allow a request, or what it names does not exist."""


class StartAgain(DownloadError):
    """A file changed while it was being fetched, or cannot be resumed."""


class Abandoned(Exception):
    """The model changed or went while it was being fetched."""


def describe(error: BaseException) -> str:
    """An HTTP library wraps a socket's complaint in three layers that only repeat the URL."""
    if isinstance(error, ModuleNotFoundError):
        package = "requests-kerberos" if error.name == "requests_kerberos" else "salver[storage]"
        return f"this kind of source needs the Python module {error.name}. Install {package}."
    while type(error).__module__.startswith(("requests.", "urllib3.")) and (
        cause := error.__cause__ or error.__context__
    ):
        error = cause
    return " ".join(str(error).split()) or type(error).__name__
