"""Finding the claims that a run names: a built-in one by its name, and a custom one in its file."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from graphcert.interface.errors import SetupError, unknown
from graphcert.interface.hooks import Claim
from graphcert.interface.toml_file import TomlFile
from graphcert.results.records import CUSTOM, FORMAT, Claimed
from graphcert.suite.catalog import select
from graphcert.suite.requirement import Requirement
from graphcert.suite.settings import is_claim_file

T = TypeVar("T")

_FILE_FORMAT = 1
_REQUIRED = ("name", "version", "author", "summary")
_KEYS = (*_REQUIRED, "requirements", "claims", "format")


def claims_for(texts: Iterable[str], built_in: Sequence[Claim], installed: Collection[Requirement]) -> list[Claimed]:
    """Resolve each name or file to a claim with its members."""
    found: dict[str, Claimed] = {}
    for text in texts:
        if is_claim_file(text):
            claim = _read(TomlFile(Path(text).expanduser()), built_in, installed)
        else:
            claim = resolved(_named(text, built_in), installed)
        if found.setdefault(claim.title, claim) != claim:
            raise SetupError(f"{text} defines {claim.title}, and another file defines it otherwise")
    return list(found.values())


def resolved(claim: Claim, installed: Iterable[Requirement]) -> Claimed:
    ids = claim.requirements
    if claim.follows_declaration:
        ids = tuple(each.id for each in installed if each.id.startswith(claim.requirements) and not each.uses_programs)
    return Claimed(
        name=claim.name,
        version=claim.version,
        native=claim.native,
        requirements=list(ids),
        rules=FORMAT,
        is_strict=claim.is_strict,
        follows_declaration=claim.follows_declaration,
        conditional=list(claim.conditional),
    )


def _named(text: str, claims: Sequence[Claim]) -> Claim:
    """Find a claim. NAME is its newest version, and NAME@N that one."""
    known = {each.name: each for each in sorted(claims, key=lambda each: each.version)}
    versioned = {f"{each.name}@{each.version}": each for each in claims}
    if text not in known | versioned:
        hint = "`graphcert claims` lists them, and the file of a custom one ends in .toml"
        raise SetupError(unknown("claim", text, versioned if "@" in text else known, hint))
    return (known | versioned)[text]


def _read(file: TomlFile, built_in: Sequence[Claim], installed: Collection[Requirement]) -> Claimed:
    def require(key: str, is_right: object, wanted: str) -> None:
        if not is_right:
            raise SetupError(f"{file.place(key=key)}: {key} must be {wanted}, not {file.data[key]!r}")

    def text(key: str, most: int) -> str:
        line = " ".join(data[key].split()) if isinstance(data[key], str) else ""
        require(key, 0 < len(line) <= most, f"some text in quotes, of up to {most} characters")
        return line

    def each_of(key: str, find: Callable[[str], T]) -> list[T]:
        items, found = data[key] if isinstance(data[key], list) else [data[key]], []
        require(key, all(isinstance(item, str) and item.strip() for item in items), "a list of names in quotes")
        for item in items:
            try:
                found.append(find(item.strip()))
            except SetupError as error:
                raise SetupError(f"{file.place_of_item(key, item)}: {error}") from None
        return found

    def included(name: str) -> Claim:
        if (claim := _named(name, built_in)).follows_declaration:
            raise SetupError(f"{name} has other members on each backend; give it a --claim of its own")
        return claim

    data: dict[str, Any] = {"format": _FILE_FORMAT, "requirements": [], "claims": []} | file.data
    require("format", data["format"] == _FILE_FORMAT, f"{_FILE_FORMAT} for this release of graphcert")
    for key in (key for key in data if key not in _KEYS):
        raise SetupError(f"{file.place(key=key)}: {unknown('key', key, _KEYS)}")
    for key in (key for key in _REQUIRED if key not in data):
        raise SetupError(f"{file.name}: this claim has no {key}")
    name, version = text("name", 40), data["version"]
    require("name", re.fullmatch(r"[A-Za-z0-9][\w.-]*", name, re.ASCII), "letters, digits, '.', '-' and '_'")
    require("name", name.lower() not in {each.name for each in built_in}, "other than a built-in claim's")
    require("version", type(version) is int and 0 < version < 10**9, "a whole number from 1 up, without quotes")
    claims = each_of("claims", included)
    matches = each_of("requirements", lambda prefix: select(installed, [prefix], "ci"))
    members = {*(x for claim in claims for x in claim.requirements), *(x.id for match in matches for x in match)}
    needed = {x.id for match in matches for x in match}.union(*({*x.requirements} - {*x.conditional} for x in claims))
    if not members:
        raise SetupError(f"{file.name}: this claim has no members; list its requirements, or the claims it includes")
    return Claimed(
        name=CUSTOM + name,
        version=version,
        native=any(claim.native for claim in claims),
        requirements=sorted(members),
        rules=FORMAT,
        is_strict=True,
        author=text("author", 80),
        summary=text("summary", 400),
        conditional=sorted(members - needed),
    )
