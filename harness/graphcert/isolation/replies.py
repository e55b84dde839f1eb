"""What a call returned or raised, as plain data for the wire, and back."""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from graphcert.interface.codec import pack
from graphcert.interface.errors import OwnError, SessionError, SetupError, Unavailable, Unsupported, one_line
from graphcert.interface.failure import Cause, Details, Failure

_MOST_CHARACTERS = 16_384


def reply_of(call: Callable[[], Any], file: Path | None = None, **extras: Callable[[], Any]) -> bytes:
    """Make a call and pack its outcome. `extras` are worked out after the call, and go along with any outcome."""

    def packed(**reply: Any) -> bytes:
        return pack(reply | {key: extra() for key, extra in extras.items()}, file)

    try:
        return packed(value=call())
    except (Unsupported, SessionError, SetupError) as error:
        kind = next(kind for kind in (Unsupported, SessionError, Unavailable, SetupError) if isinstance(error, kind))
        return packed(error=kind.__name__, message=_shortened(str(error)), stage=getattr(error, "stage", ""))
    except OwnError:
        return packed(error="OwnError", message=_shortened(traceback.format_exc()))
    except Failure as failure:
        return packed(
            error="Failure", cause=failure.cause, message=_shortened(failure.summary), details=failure.details
        )
    except Exception as error:
        details = Details(exception=type(error).__name__, traceback=_shortened(traceback.format_exc()))
        return packed(error="other", message=_shortened(one_line(error)), details=details)


def value_of(reply: dict[str, Any], stage: str) -> Any:
    error, message, stage = reply.get("error"), reply.get("message", ""), reply.get("stage") or stage
    if error is None:
        return reply["value"]
    if error == "Unsupported":
        raise Unsupported(message, stage)
    if error == "SessionError":
        raise SessionError(message)
    if error == "OwnError":
        raise OwnError(message.strip())
    if error == "Failure":
        raise Failure(Cause(reply["cause"]), message, **{"stage": stage} | reply["details"])
    if error in ("SetupError", "Unavailable"):
        raise Unavailable(message)
    raise Failure(Cause.REFUSED, raised_in(stage) + message, **{"stage": stage} | reply["details"])


def raised_in(stage: str) -> str:
    """Return the words with which a failure introduces the message of a backend's exception."""
    return f"{stage} raised "


def _shortened(text: str) -> str:
    half, text = _MOST_CHARACTERS // 2, text.encode(errors="backslashreplace").decode()  # for lone surrogates
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:half]} ... {text[-half:]}"
