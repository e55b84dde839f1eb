"""The far side of an ssh connection. It supervises the worker and holds the leases there, so both end with the link."""

import contextlib
import os
import queue
import signal
import sys
import threading
from functools import partial
from typing import Any

from graphcert.interface.codec import unpack
from graphcert.interface.hooks import Registration
from graphcert.interface.spec import Spec
from graphcert.isolation.connection import Connection
from graphcert.isolation.replies import reply_of
from graphcert.isolation.worker import HEADER

# A network that is cut sends no end of file, and others may be waiting for the devices.
_MOST_IDLE_SECONDS_WITH_DEVICES = 120


class _Relay:
    connection: Connection | None = None

    def answer(self, method: str, *arguments: Any) -> Any:
        if method == "start":
            self.connection = Connection(Spec(**arguments[0]), Registration(**arguments[1]))
            return {key: getattr(self.connection, key) for key in ("description", "capabilities", "passes", "build")}
        return getattr(self.connection, method)(*arguments)

    def generation(self) -> int:
        return self.connection.generation if self.connection else 0


def _read(requests: "queue.Queue[bytes]") -> None:
    """Queue the requests from stdin. This runs in a thread, so that the connection's end is seen during a call."""
    with contextlib.suppress(OSError):
        while len(header := sys.stdin.buffer.read(HEADER.size)) == HEADER.size:
            size = HEADER.unpack(header)[0]
            if len(request := sys.stdin.buffer.read(size)) == size:
                requests.put(request)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def serve(channel: int) -> None:
    relay, requests = _Relay(), queue.Queue[bytes]()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=_read, args=(requests,), daemon=True).start()
    try:
        with os.fdopen(channel, "wb") as replies:
            while True:
                is_holding = relay.connection and relay.connection.holds_devices
                request = unpack(requests.get(timeout=_MOST_IDLE_SECONDS_WITH_DEVICES if is_holding else None))
                reply = reply_of(partial(relay.answer, *request), generation=relay.generation)
                replies.write(HEADER.pack(len(reply), 0, 0) + reply)
                replies.flush()
    except (KeyboardInterrupt, OSError, queue.Empty):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if relay.connection:
            relay.connection.close()
        os._exit(0)  # a normal exit would wait for the reader's lock on the standard input
