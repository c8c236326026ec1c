"""The exceptions that wavetile raises."""

import re


class Error(Exception):
    """Any failure of wavetile's. Where a line of a script is to blame, `filename` and `lineno` name it."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        place = re.search(r"^ *--> (.*?):(\d+)(:\d+|: `.*)?$", message, re.MULTILINE)
        self.filename: str | None = place[1] if place else None
        self.lineno: int | None = int(place[2]) if place else None


class CompileError(Error):
    """The compiler refused a function."""


class ArgumentError(Error, TypeError, ValueError):
    """An argument has the wrong name, type, shape, layout, value or device."""


class DeviceError(Error, RuntimeError):
    """There is no such device, it is full, or a kernel faulted, or failed an `assert` or a check."""


class GradientError(Error, RuntimeError):
    """PyTorch needs a derivative of a kernel that has been given none."""


def of_kind(kind: str, message: str) -> Error:
    """The exception for one of the Rust API's kinds of error."""
    if kind == "Compile":
        # What the command line gives with -D, a call gives by name.
        message = re.sub(r"(?m)^ *= help: .*", lambda help: _as_call(help[0]), message)
        return (ArgumentError if message.startswith("argument `") else CompileError)(message)
    if kind == "Argument":
        return ArgumentError(message.replace("; give it with `-i NAME=VALUE`", ""))
    return (Error if kind in ("Io", "Module", "Other", "Target", "Weights") else DeviceError)(message)


def _as_call(help: str) -> str:
    return help.replace("with `-D`", "as arguments").replace(" -D ", ", ").replace("`-D ", "`")
