"""Backend specifications as users type them: NAME[:key=value,...]."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from graphcert.interface.errors import SetupError

COMMON_OPTIONS = ("timeout", "python", "label", "isolate")
_DEFAULT_TIMEOUT = 60.0


@dataclass(frozen=True)
class Spec:
    text: str
    name: str
    options: Mapping[str, str]  # for the factory
    label: str
    timeout: float
    python: str | None
    isolate: bool


def parse_spec(text: str) -> Spec:
    name, _, rest = text.strip().partition(":")
    options: dict[str, str] = {}
    # A comma separates options only before the next `key=`, so values such as paths may hold commas.
    for item in re.split(r",(?=\s*[\w-]+\s*=)", rest.removesuffix(",")) if rest.strip() else ():
        key, equals, value = (part.strip() for part in item.partition("="))
        if not (key and equals and value):
            raise SetupError(f"backend {text!r}: write each option as key=value, not {item!r}")
        key = key.replace("-", "_")
        if key in options:
            raise SetupError(f"backend {text!r}: option {key!r} is given twice")
        options[key] = value
    common = {key: options.pop(key) for key in COMMON_OPTIONS if key in options}
    own = ",".join(f"{key}={value}" for key, value in options.items())
    spec = Spec(
        text=text.strip(),
        name=name.strip(),
        options=options,
        label=common.get("label", f"{name}:{own}" if own else name),
        timeout=_seconds(common["timeout"]) if "timeout" in common else _DEFAULT_TIMEOUT,
        python=common.get("python"),
        isolate=parse_flag("isolate", common.get("isolate", "true")),
    )
    if spec.python and not spec.isolate:
        raise SetupError(f"backend {text!r}: python= needs a worker process, so it cannot go with isolate=false")
    return spec


def parse_flag(key: str, value: str) -> bool:
    if value.lower() in ("true", "yes", "on", "1"):
        return True
    if value.lower() in ("false", "no", "off", "0"):
        return False
    raise SetupError(f"option {key} must be true or false, not {value!r}")


def _seconds(value: str) -> float:
    try:
        seconds = float(value)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= 1e6:
        raise SetupError(f"option timeout must be a number of seconds, above 0 and up to 1e6, not {value!r}")
    return seconds
