"""The first code to run on another host. It is sent as text, and must parse under a Python that is too old for us."""

import base64
import io
import json
import os
import re
import shutil
import signal
import struct
import sys
import tempfile
import zipfile

# What a login script prints comes before this.
MARK = b"\n--graphcert--\n"
_LEAST = {"python": (3, 11), "numpy": (1, 26), "onnx": (1, 16), "pluggy": (1, 0), "ml_dtypes": (0, 3)}


def _mismatches(ours: str) -> "tuple[list[str], str]":
    """Return the problems that rule this interpreter out, and a note if it has a graphcert that is not ours."""
    if sys.version_info[:2] < _LEAST["python"]:
        return ["its Python is " + sys.version.split()[0] + ", and the worker needs 3.11 or later"], ""
    from importlib import metadata

    def installed(name: str) -> "str | None":
        return next((found.version for found in metadata.distributions(name=name)), None)

    problems = []
    for name, least in list(_LEAST.items())[1:]:
        version = installed(name)
        if not version or tuple(map(int, re.findall(r"\d+", version)[:2])) < least:
            has = f"{name} {version}" if version else f"no {name}"
            problems.append(f"it has {has}, and the worker needs {least[0]}.{least[1]} or later")
    theirs = installed("graphcert")
    return problems, "" if theirs in (None, ours) else f"it has graphcert {theirs}; this run uses its own, {ours}"


def _remove_after_us(folder: str, channel: int) -> None:
    """Fork a process that removes the folder when this one ends, however it ends."""
    watched, _lifeline = os.pipe()
    if os.fork() == 0:
        for number in (signal.SIGHUP, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        for descriptor in (0, 1, 2, channel, _lifeline):
            os.close(descriptor)
        os.read(watched, 1)
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)
    os.close(watched)


def start_relay(version: str, archive: str) -> None:
    """Answer the handshake, unpack our packages from the base64 `archive`, and serve."""
    channel = os.dup(1)
    os.dup2(2, 1)
    problems, note = _mismatches(version)
    folder = "" if problems else tempfile.mkdtemp(prefix="graphcert-")
    if folder:
        _remove_after_us(folder, channel)
        zipfile.ZipFile(io.BytesIO(base64.b64decode(archive))).extractall(folder)
    greeting = json.dumps({"python": sys.executable, "problems": problems, "note": note, "folder": folder}).encode()
    os.write(channel, MARK + struct.pack("!QQQ", len(greeting), 0, 0) + greeting)  # worker.HEADER, not yet here
    if folder:
        sys.path[0] = tempfile.tempdir = folder
        from graphcert.isolation.relay import serve

        serve(channel)
