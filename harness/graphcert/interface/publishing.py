"""What a result folder may say about a backend: no absolute path, and no value of a private option.

The terminal shows a SPEC as it was typed. In the files:

- The value of an option, unless the adapter lists it in `public_options`: `key=...`, and `<key>` wherever the backend
  prints or describes the value. Options named `version` and `device` stay in those fields, and a version keeps its
  leading numbers. A command in `run=` is private, as are `python`, `ssh` and `ssh_config`.
- Two configurations that differ only in such values: The label ends in a digest such as `#3f9a01c2`, unless you gave
  one. The run's `configuration` is a digest too.
- An absolute path: Its last part, as in `.../adapter.py`.
- A binary dump that holds either: Left out.
- Pieces of your model, after `check` or `hunt --from`: They are in the findings and in the results' messages. Each
  result, report, finding, model and named tensor with such pieces says so. Drafted waivers have none.

The digests are slow to compute, but a short value can still be guessed from them. A value of under four characters is
not searched for in what the backend prints.
"""

import contextlib
import hashlib
import json
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from pathlib import Path

from graphcert.interface.errors import SetupError
from graphcert.interface.spec import COMMON_OPTIONS, HIDDEN, Spec, spelled, split_options

HOST_OPTIONS = ("python", "ssh", "ssh_config")
_ALWAYS_PUBLIC = frozenset({*COMMON_OPTIONS, "factory", "threads", "without"} - set(HOST_OPTIONS))
_FOLDERS = r"(?:/[\w.@+~-]+)+/(?=[\w.@+~-])"
_ABSOLUTE = re.compile(rf"(?:file://|(?<![\w.:/<)\]~-])|(?<=-[ILo])|(?<=\w:)(?!//)){_FOLDERS}")
_QUOTED_FOLDERS = re.compile(r"""(?<=["'])(?:/[\w.@+~-][\w.@+~ -]*)+/(?=[\w.@+~ -]+["'])""")  # which may have spaces
_SHORTEST_SECRET = 4  # a shorter text says nothing where it turns up in a message
_HASH_ROUNDS = 50_000  # so that a digest is slow to guess a value from


def without_paths(text: str) -> str:
    """Cut each absolute path in the text down to its last part."""
    if "/" not in text:
        return text
    # These may have spaces, which no pattern can tell from the end of a path.
    for folder in sorted(map(str, {Path.cwd(), Path.home(), sys.prefix, tempfile.gettempdir()}), key=len)[::-1]:
        text = text if re.fullmatch(r"[\w.@+~/-]+", folder) else text.replace(folder, "/folder")
    return _ABSOLUTE.sub(".../", _QUOTED_FOLDERS.sub(".../", text))


class PublicView:
    """A backend's SPEC as it is published, given the options that its adapter has marked as public.

    The `label` of a backend that was given none ends in a digest if anything is hidden. The `configuration` is a
    digest of all options that reach the adapter, and of any Python file that they name.
    """

    def __init__(self, spec: Spec, public_options: Collection[str]) -> None:
        typed = split_options(spec.text, "backend")[1]
        private = {key: text for key, text in typed.items() if key not in {*_ALWAYS_PUBLIC, *public_options}}
        shown = {key: HIDDEN if key in private else without_paths(text) for key, text in typed.items()}
        own = {key: shown[key] for key in spec.options}
        self.spec = spec.text if shown == typed else spelled(spec.name, shown)
        digest = "" if own == spec.options else _digest(spec.name, spec.options)
        self.label = shown.get("label") or spelled(spec.name, own) + (digest and f"#{digest[:8]}")
        sources = b"".join(map(_source_of, spec.options.values()))
        self.configuration = hashlib.sha256(digest.encode() + sources).hexdigest()[:16] if digest or sources else ""
        self._keys = {secret: key for key, text in private.items() for secret in _secrets_in(text)}
        longest_first = "|".join(map(re.escape, sorted(self._keys, key=len, reverse=True)))
        self._secrets = re.compile(rf"(?<![A-Za-z0-9])(?:{longest_first})(?![A-Za-z0-9])") if self._keys else None

    def redacted(self, text: str, but: str = "") -> str:
        """Remove absolute paths from a text that came from the backend, and all private values `but` one option's."""
        if self._secrets:
            text = self._secrets.sub(lambda x: x[0] if (key := self._keys[x[0]]) == but else f"<{key}>", text)
        return without_paths(text)

    def version(self, described: str) -> str:
        """Redact a backend's version, apart from its leading numbers, by which waivers go."""
        rest = re.sub(r"^v?[0-9]+(?:\.[0-9]+)+", "", described)
        return described.removesuffix(rest) + self.redacted(rest, but="version")


def is_published_as(label: str, published: str) -> bool:
    """Tell whether a label, as its user knows it, stands for this one of a result folder."""
    with contextlib.suppress(SetupError):
        if label != published and "#" in published:
            return published.endswith(f"#{_digest(*split_options(label, 'backend'))[:8]}")
    return without_paths(label) == published


def _digest(name: str, options: Mapping[str, str]) -> str:
    """Hash a backend's name and options. An adapter's file counts without its folder, which differs by machine."""
    placeless = {key: Path(text).name if _python_file(text) else text for key, text in options.items()}
    return _slow_hash(json.dumps([name, placeless], sort_keys=True))


@cache
def _slow_hash(text: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", text.encode(), b"graphcert", _HASH_ROUNDS).hex()


def _python_file(text: str) -> Path | None:
    return Path(match[1]).expanduser() if (match := re.fullmatch(r"([^=]+\.py):\w+", text)) else None


def _source_of(text: str) -> bytes:
    path = _python_file(text)
    return path.read_bytes().replace(b"\r\n", b"\n") if path and path.is_file() else b""


def _secrets_in(value: str) -> Iterator[str]:
    """Yield the parts of a private value that must be redacted.

    A command or a list of settings may also be quoted word by word. Its programs and flags are no secret.
    """
    words = value.split()
    with contextlib.suppress(ValueError):
        words = shlex.split(value)
    words = [word for word in words if "=" in word or not (word.startswith("-") or shutil.which(word))]
    parts = {value, *words, *(word.partition("=")[2] for word in words)}
    return (each for each in parts if len(each) >= _SHORTEST_SECRET and each.lower() not in ("true", "false"))
