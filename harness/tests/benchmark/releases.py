"""Running a command of the release that users have."""

import atexit
import io
import os
import shutil
import subprocess
import tarfile
import tempfile
from functools import cache
from pathlib import Path
from unittest.mock import patch

from meter import graphcert

RELEASE = "f4d6e23"
ROOT = Path(__file__).parents[3]
RUN = "run --backend onnxruntime"


@cache
def _released():
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return Path(folder)


def released(line):
    folders = "harness", "backends", "conformance"
    with patch.dict(os.environ, PYTHONPATH=os.pathsep.join(str(_released() / each) for each in folders)):
        return graphcert(line)
