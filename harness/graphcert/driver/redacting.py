"""Keeping private values and absolute paths out of all that a backend says."""

import re
from typing import Any

from graphcert.interface.errors import OwnError, SessionError, Unsupported
from graphcert.interface.failure import Cause, Details, Failure
from graphcert.interface.publishing import PublicView
from graphcert.isolation.connection import Link
from graphcert.isolation.replies import raised_in

_LEFT_OUT = b"This file was left out, since it held an absolute path or the value of a private option.\n"


class RedactingLink:
    """A link whose messages, output and dumps are fit to be published."""

    def __init__(self, link: Link, view: PublicView) -> None:
        self.link, self._redacted = link, view.redacted
        self.capabilities, self.passes = link.capabilities, link.passes
        self.lease, self.tidy, self.renew, self.close = link.lease, link.tidy, link.renew, link.close

    @property
    def generation(self) -> int:
        return self.link.generation

    def call(self, stage: str, *request: Any) -> Any:
        try:
            return self.link.call(stage, *request)
        except (OwnError, SessionError, Unsupported) as error:
            error.args = (self._redacted(str(error)),)
            raise
        except Failure as failure:
            texts = Details()
            for key in ("traceback", "output"):
                if key in failure.details:
                    texts[key] = self._redacted(failure.details[key])
            # Our own words stay, though an option may have one of them as its value.
            ours = raised_in(failure.details["stage"]) if "exception" in failure.details else ""
            ours = failure.summary if failure.cause in (Cause.CRASH, Cause.TIMEOUT) else ours
            summary = ours + self._redacted(failure.summary.removeprefix(ours))
            raise failure.amended(summary=summary, **texts) from None

    def traces(self) -> tuple[str, dict[str, bytes]]:
        output, dumps = self.link.traces()
        names = (re.sub("[<>]", "_", self._redacted(name)) for name in dumps)
        return self._redacted(output), dict(zip(names, map(self._dump, dumps.values()), strict=True))

    def _dump(self, content: bytes) -> bytes:
        """Redact a dump. A binary one cannot be edited without damage, so it is left out if it needs that."""
        text = content.decode(errors="surrogateescape")
        if "\0" not in text:
            return self._redacted(text).encode(errors="surrogateescape")
        readings = text, text.replace("\0", "")  # the second shows text in UTF-16
        return content if all(self._redacted(each) == each for each in readings) else _LEFT_OUT
