"""`graphcert new-backend`: an installable plugin, from the templates in `starter/`."""

import re
import shlex
from pathlib import Path

import jinja2

import graphcert
from graphcert.interface.errors import SetupError, require_empty
from graphcert.interface.registry import Registry
from graphcert.results.records import ExitStatus
from graphcert.results.text import printable

_FILES = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "tox.ini": "tox.ini",
    "workflow.yml": ".github/workflows/graphcert.yml",
    "gitignore": ".gitignore",
    "plugin.py": "src/{package}/__init__.py",
    "adapter.py": "src/{package}/adapter.py",
    "test_adapter.py": "tests/test_adapter.py",
}
_NEEDS = {"onnx": "[]", "stablehlo": '["jax"]', "torch-export": '["torch"]'}


def scaffold(name: str, folder: Path, format_: str) -> int:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*(?:[-_][A-Za-z0-9]+)*", name):
        raise SetupError(
            f"a backend's name is letters and digits, in words joined by - or _, as in acme-npu; not {name!r}"
        )
    package = f"{name.lower().replace('-', '_')}_graphcert"
    if name in Registry().backends:
        raise SetupError(f"there is already a backend called {name!r}; choose another name")
    require_empty(folder)
    # Square brackets, since workflows have a use of their own for braces.
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "starter"),
        variable_start_string="[[",
        variable_end_string="]]",
        keep_trailing_newline=True,
    )
    try:
        for template, target in _FILES.items():
            path = folder / target.format(package=package)
            path.parent.mkdir(parents=True, exist_ok=True)
            own = f"{format_}.py" if template == "adapter.py" and format_ != "onnx" else template
            text = templates.get_template(f"{own}.jinja").render(
                name=name, package=package, version=graphcert.__version__, needs=_NEEDS[format_]
            )
            path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise SetupError(f"cannot write {error.filename}: {error.strerror}") from error
    steps = f"cd {shlex.quote(str(folder))}", "pip install -e .", f"graphcert run --backend {name} --claim int8@1"
    print(printable(f"Your compiler goes into {folder / 'src' / package / 'adapter.py'}. To try it as it is:"))
    print(printable("".join(f"\n    {step}" for step in steps)))
    return ExitStatus.OK
