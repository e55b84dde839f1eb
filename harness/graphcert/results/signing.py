"""Signatures on certificates, made and checked by `ssh-keygen -Y`."""

import os
import re
import subprocess
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from graphcert.interface.errors import SetupError
from graphcert.results.files import CERTIFICATE_FILE, SIGNATURE_FILE, read_json, write_whole
from graphcert.results.records import FORMAT

_NAMESPACE = "graphcert"  # so that a signature made for anything else is of no use here
_BEGINNING = b"-----BEGIN SSH SIGNATURE-----"
_KEY_WITHOUT_NAME = re.compile(r"-----|\S+[ \t]+AAAA")  # the encoding of every public key starts so


def sign(folder: Path, key: Path) -> None:
    """Sign the folder's certificate. Earlier signatures stay, since several parties may vouch for one result."""
    if not key.is_file():
        raise SetupError(f"there is no key file {key}")
    # ssh-keygen asks for a passphrase on the terminal only if that is its input, so the content goes in a file.
    with TemporaryDirectory() as scratch, _terminal() as terminal:
        (content := Path(scratch, "content")).write_bytes(_signed_content(folder))
        done = _keygen("sign", "-n", _NAMESPACE, "-f", key.absolute(), content, stdin=terminal)
        if done.returncode:
            raise SetupError(f"ssh-keygen cannot sign with {key}: {_last_line(done.stderr)}")
        signature = content.with_suffix(".sig").read_bytes()
    write_whole(folder / SIGNATURE_FILE, b"".join(dict.fromkeys([*_signatures(folder), signature])))


def signers_of(folder: Path, allowed: Path) -> list[str]:
    """List those in a file of allowed signers who have signed the certificate as it now is."""
    try:
        listed = allowed.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise SetupError(f"cannot read {allowed}: {getattr(error, 'strerror', 'it is not UTF-8')}") from error
    lines = [line for line in map(str.strip, listed.split("\n")) if line and not line.startswith("#")]
    if not lines or _KEY_WITHOUT_NAME.match(lines[0]):
        raise SetupError(f"{allowed} must have a line for each signer: a name, and then the public key")
    content, found = _signed_content(folder), []
    with TemporaryDirectory() as scratch:
        signers, signature = Path(scratch, "signers"), Path(scratch, "signature")
        # One line at a time, since `find-principals` stops at the first that has the key, whatever its namespace.
        for each, line in product(_signatures(folder), lines):
            signature.write_bytes(each)
            signers.write_text(f"{line}\n", "utf-8")
            files = "-f", signers, "-s", signature
            for name in _keygen("find-principals", *files).stdout.decode(errors="replace").splitlines():
                if not _keygen("verify", "-n", _NAMESPACE, "-I", name, *files, content=content).returncode:
                    found.append(name)
    return list(dict.fromkeys(found))


def _signed_content(folder: Path) -> bytes:
    """Read the certificate with line feeds alone, so that a checkout with other line ends changes nothing."""
    read_json(folder / CERTIFICATE_FILE, FORMAT, "certificate")
    return (folder / CERTIFICATE_FILE).read_bytes().replace(b"\r\n", b"\n")


def _signatures(folder: Path) -> list[bytes]:
    path = folder / SIGNATURE_FILE
    content = path.read_bytes().replace(b"\r\n", b"\n") if path.is_file() else b""
    return [_BEGINNING + each for each in content.split(_BEGINNING)[1:]]


def _terminal() -> IO[bytes]:
    """Open the user's terminal, or an empty input if there is none."""
    try:
        return Path("/dev/tty").open("rb", buffering=0)
    except OSError:
        return Path(os.devnull).open("rb")


def _keygen(
    *arguments: str | Path, content: bytes | None = None, stdin: IO[bytes] | None = None
) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(["ssh-keygen", "-Y", *arguments], input=content, stdin=stdin, capture_output=True)
    except FileNotFoundError:
        raise SetupError("signatures need ssh-keygen, from OpenSSH 8.2 or later") from None


def _last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2]
