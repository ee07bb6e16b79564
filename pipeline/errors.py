"""Expected errors. A component says what went wrong and whether it may pass; the stages decide about retries."""

from msgspec import Struct
from msgspec.structs import replace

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
    # The pause that the server asked for, in seconds.
    retry_after = 0.0


class NothingFoundError(UpstreamError):
    """A provider could place no node. That is no fault if all of its nodes have left the cluster."""


class Failure(Struct, frozen=True):
    """An error as data, free of secrets, for messages and status."""

    message: str
    status: int = 502
    transient: bool = False
    retried: bool = False
    # Whether the provider answered, and had no node to place.
    is_empty_answer: bool = False

    @classmethod
    def of(cls, error: TopocastError) -> "Failure":
        is_empty = isinstance(error, NothingFoundError)
        # Servers echo secrets in their errors.
        message = redact(str(error))
        return cls(message, error.status, error.transient, error.retried, is_empty)

    @classmethod
    def joined(cls, failures: "list[Failure]") -> "Failure":
        """The first failure, with the messages of all."""
        first, messages = failures[0], dict.fromkeys(failure.message for failure in failures)
        return replace(first, message="; ".join(messages))

    def error(self) -> TopocastError:
        return TopocastError(self.message, status=self.status, transient=self.transient, retried=self.retried)


def sole_error(error: BaseException) -> BaseException:
    """The first real error inside the groups that task groups wrap around it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
