"""Expected errors. A component says what went wrong and whether it may pass; the stages decide about retries."""

from msgspec import Struct

from pipeline.secrets import redact

TRANSIENT_STATUSES = frozenset({408, 429, 500, 502, 503, 504})


class TopocastError(Exception):
    """An error with a message for the operator: what failed, and the fix.

    `status` is what an HTTP job reports. `transient` defaults to what that status implies.
    `retried` says that a client has already used up its own retries, so they are not multiplied.
    """

    default_status = 500

    def __init__(
        self, message: str, *, status: int | None = None, transient: bool | None = None, retried: bool = False
    ) -> None:
        super().__init__(message)
        self.status = status or self.default_status
        self.transient = self.status in TRANSIENT_STATUSES if transient is None else transient
        self.retried = retried


class InputError(TopocastError):
    """A bad config, request or file."""

    default_status = 400


class NotInstalledError(InputError):
    """An optional dependency is missing."""


class UpstreamError(TopocastError):
    """A service or command that we depend on failed."""

    default_status = 502


class Failure(Struct, frozen=True):
    """An error as data, free of secrets, for messages and status."""

    message: str
    status: int = 502
    transient: bool = False
    retried: bool = False

    @classmethod
    def of(cls, error: TopocastError) -> "Failure":
        return cls(redact(str(error)), error.status, error.transient, error.retried)

    @classmethod
    def joined(cls, failures: "list[Failure]") -> "Failure":
        """The first failure, with the messages of all."""
        first, messages = failures[0], dict.fromkeys(failure.message for failure in failures)
        return cls("; ".join(messages), first.status, first.transient, first.retried)

    def error(self) -> TopocastError:
        return TopocastError(self.message, status=self.status, transient=self.transient, retried=self.retried)


def sole_error(error: BaseException) -> BaseException:
    """The first real error inside the groups that task groups wrap around it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
