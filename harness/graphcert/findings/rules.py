"""The rules that `check` and `hunt` apply to any graph. No suite defines them, so their ids are fixed here."""

ALLOWED = "Every output is one that ONNX allows."
NARROWING, NARROWING_RULE = "cast.narrowing", "An explicit narrowing Cast really rounds."


def is_built_in(requirement: str) -> bool:
    return requirement == NARROWING or requirement.startswith(("check.", "hunt."))
