"""The ways in which a request fails. None quotes the request, which may hold a secret."""


class Transient(Exception):
    """A request failed, and may work if sent again. A write may have taken effect anyway.

    `retry_after` is set if the server asked us to slow down: to the seconds that it named, or 0.
    """

    def __init__(
        self, reason: str, *, unreachable: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(reason)
        self.unreachable, self.retry_after = unreachable, retry_after


class TooSoon(Transient):
    """A bucket answered 429. R2 and Cloud Storage do so to a name's second write in a second."""


class Refused(Exception):
    """A bucket has answered, and would answer the same again.

    `is_denied` says that it knows who we are, or that we are nobody, and that we lack the right.
    """

    def __init__(self, status: int, code: str, *, is_signed: bool, is_denied: bool) -> None:
        asked = "" if is_signed else " to a request without credentials"
        super().__init__(f"{code or f'HTTP {status}'}{asked}")
        self.status, self.code, self.is_signed, self.is_denied = status, code, is_signed, is_denied
