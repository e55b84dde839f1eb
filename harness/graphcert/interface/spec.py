"""Backend specifications as users type them: NAME[:key=value,...]."""

import contextlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphcert.interface.description import Description
from graphcert.interface.errors import SetupError, unknown
from graphcert.interface.numerics import SCALES, Numerics
from graphcert.interface.profile import declaring, read_profile

COMMON_OPTIONS = (
    "timeout",
    "python",
    "label",
    "isolate",
    "ssh",
    "ssh_config",
    "lease_wait",
    "memory_limit",
    "self_check",
    "pack",
    "reuse",
    "element_types",
    "op_types",
    "size_limits",
    "containers",
    "domains",
    "profile",
)
_DECLARED = ("pack", "reuse", "element_types", "op_types", "size_limits", "containers", "domains")
HIDDEN = "..."  # in a published SPEC, for the value of a private option
TRUE_WORDS = ("true", "yes", "on", "1")
HOST = r"\w[\w.@:/%+\[\]-]*"


@dataclass(frozen=True)
class Spec:
    """A backend's name and options, parsed."""

    text: str
    name: str
    options: Mapping[str, str]  # for the factory
    label: str
    timeout: float
    python: str | None
    isolate: bool
    ssh: str | None
    ssh_config: str | None
    lease_wait: float
    memory_limit: float | None  # in MiB
    self_check: bool
    declared: Mapping[str, Any]  # in place of these fields of the backend's own description
    profile: Path | None  # which gave some of those


def split_options(text: str, what: str) -> tuple[str, dict[str, str]]:
    name, _, rest = text.strip().partition(":")
    options: dict[str, str] = {}
    # A comma separates options only before the next `key=`, so values such as paths may hold commas.
    for item in re.split(r",(?=\s*[\w-]+\s*=)", rest.removesuffix(",")) if rest.strip() else ():
        key, equals, value = (part.strip() for part in item.partition("="))
        if not (key and equals and value):
            raise SetupError(f"{what} {text!r}: write each option as key=value, not {item!r}")
        key = key.replace("-", "_")
        if key in options:
            raise SetupError(f"{what} {text!r}: option {key!r} is given twice")
        options[key] = value
    return name.strip(), options


def spelled(name: str, options: Mapping[str, str]) -> str:
    """Write a name and its options as a SPEC."""
    return f"{name}:{','.join(map('='.join, options.items()))}" if options else name


def parse_spec(text: str) -> Spec:
    name, options = split_options(text, "backend")
    if hidden := [key for key, value in options.items() if value == HIDDEN or value.startswith(f"{HIDDEN}/")]:
        raise SetupError(f"backend {text!r}: a result folder does not show the value of {hidden[0]}; put it in")
    common = {key: options.pop(key) for key in COMMON_OPTIONS if key in options}
    profile = Path(common["profile"]).expanduser() if "profile" in common else None
    declared = read_profile(profile) if profile else {}
    spec = Spec(
        text=text.strip(),
        name=name,
        options=options,
        label=common.get("label", spelled(name, options)),
        timeout=_amount("timeout", common.get("timeout", "60"), "seconds"),
        python=common.get("python"),
        isolate=parse_flag("isolate", common.get("isolate", "true")),
        ssh=common.get("ssh"),
        ssh_config=common.get("ssh_config"),
        lease_wait=_amount("lease_wait", common.get("lease_wait", "600"), "seconds"),
        memory_limit=_amount("memory_limit", common["memory_limit"], "MiB") if "memory_limit" in common else None,
        self_check=parse_flag("self_check", common.get("self_check", "true")),
        declared=declared | {key: _declared(key, common[key]) for key in _DECLARED if key in common},
        profile=profile,
    )
    if spec.ssh_config and not spec.ssh:
        raise SetupError(f"backend {text!r}: ssh_config= needs ssh=")
    for key in ("python", "ssh", "memory_limit"):
        if key in common and not spec.isolate:
            raise SetupError(f"backend {text!r}: {key}= needs a worker process, so it cannot go with isolate=false")
    if spec.ssh and not re.fullmatch(HOST, spec.ssh):
        raise SetupError(f"backend {text!r}: ssh= takes a host, as in lab or user@lab; put the rest in ~/.ssh/config")
    return spec


def as_specified(description: Description, spec: Spec) -> Description:
    """Apply a SPEC's declarations and its profile. An option that the backend has declared overrides the profile."""

    def is_declared_by_option(key: str) -> bool:
        if key == "opset":
            return spec.options[key] == str(description.opset)
        with contextlib.suppress(SetupError):  # the adapter's option of that name means something else
            return bool(getattr(declared_numerics({key: spec.options[key]}), key) == getattr(description.numerics, key))
        return False

    typed = set(filter(is_declared_by_option, spec.options.keys() & spec.declared.keys()))
    return declaring(description, {key: x for key, x in spec.declared.items() if key not in typed})


def parse_flag(key: str, value: str) -> bool:
    if value.lower() in TRUE_WORDS:
        return True
    if value.lower() in ("false", "no", "off", "0"):
        return False
    raise SetupError(f"option {key} must be true or false, not {value!r}")


def _declared(key: str, value: str) -> Any:
    given: dict[str, Any] = {
        key: int(value) if key in ("pack", "reuse") and re.fullmatch("[0-9]{1,9}", value) else value
    }
    try:
        return getattr(Description(**given), key)
    except ValueError as error:
        raise SetupError(f"option {error}") from None


def _amount(key: str, value: str, unit: str) -> float:
    try:
        amount = float(value)
    except ValueError:
        amount = math.nan
    if not 0 < amount <= 1e6:
        raise SetupError(f"option {key} must be a number of {unit}, above 0 and up to 1e6, not {value!r}")
    return amount


def declared_numerics(options: Mapping[str, str]) -> Numerics:
    """Read the `Numerics` from the options of a backend that has no adapter in which to declare them."""
    given: dict[str, Any] = {}
    for key, text in options.items():
        if key not in SCALES:
            raise SetupError(unknown("option", key, (*SCALES, *COMMON_OPTIONS)))
        choices = {str(value): value for value in SCALES[key].values}
        given[key] = parse_flag(key, text) if "True" in choices else choices.get(text, text)
    try:
        return Numerics(**given)
    except ValueError as error:
        raise SetupError(f"option {error}") from None


def with_options(text: str, **defaults: str) -> str:
    """Add to a SPEC each of these options that it lacks."""
    name, options = split_options(text, "backend")
    return spelled(name, defaults | options)
