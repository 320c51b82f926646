"""Errors that a user can act on. Their text is shown as it is, with no traceback."""


class WgfarmError(Exception):
    """Something could not be done; the message says what and why."""


class PackageError(WgfarmError):
    """A fault in a package: the file, the place in it (may be empty) and the cause."""

    def __init__(self, file: str, place: str, cause: str) -> None:
        super().__init__(file, place, cause)
        self.file, self.place, self.cause = file, place, cause

    def __str__(self) -> str:
        return ": ".join(part for part in (self.file, self.place, self.cause) if part)
