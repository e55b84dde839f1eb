"""A runtime in any language, behind a command that reads and writes ONNX's test-data layout."""

import contextlib
import dataclasses
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import onnx

from graphcert import Description, SetupError
from graphcert.toolkit import KEPT_OUTPUT, GraphCase, answers_in, declared_numerics, private_source, write_case
from graphcert_backends._adapting import Arrays, stablehlo_if, try_out

_SCRIPT = """
import shlex
import subprocess
import tempfile


def build(model):
    runs, words = [], shlex.split({run})

    def run(inputs):
        # The program compiles anew for each folder, so every earlier run goes into the folder too.
        runs.append(inputs)
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model, Path(folder, "model.onnx"))
            for number, arrays in enumerate(runs):
                data = Path(folder, f"test_data_set_{{number}}")
                data.mkdir()
                for index, (name, array) in enumerate(arrays.items()):
                    onnx.save_tensor(onnx.numpy_helper.from_array(array, name), data / f"input_{{index}}.pb")
            {call}
            paths = [data / f"output_{{index}}.pb" for index in range(len(model.graph.output))]
            return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]

    return run
"""
_STARTED = "subprocess.run([*words, folder], check=True)"
_SERVED = """said = subprocess.run(words, input=folder + "\\n", text=True, check=True, stdout=subprocess.PIPE).stdout
            assert "done 0" in map(str.strip, said.splitlines()), said"""


class Command:
    """The adapter for a command.

    `run` is split as a shell would, but never given to one. The other options are fields of `Numerics`.
    """

    needs_all_runs_at_once = True

    def __init__(
        self,
        run: str,
        serve: bool = False,
        version: str = "unknown",
        device: str = "unknown",
        opset: int = 21,
        input: str = "onnx",
        **numerics: str,
    ) -> None:
        try:
            self._words = shlex.split(run)
        except ValueError as error:
            raise SetupError(f"run= cannot be split into words: {error}") from None
        if not (self._words and shutil.which(self._words[0])):
            raise SetupError(f"run= names no program that can be started: {run!r}")
        public = ("serve", "version", "device", "opset", "input", *numerics)
        self._description = Description(
            version=version, device=device, opset=opset, numerics=declared_numerics(numerics), public_options=public
        )
        self._serves, self._translate = serve, None
        if stablehlo := stablehlo_if(input):
            self._translate, self.compile_baseline = stablehlo.stablehlo_of, stablehlo.on_the_cpu
            self._description = dataclasses.replace(self._description, static_shapes=True, **stablehlo.DECLARED)
        self._server: subprocess.Popen[bytes] | None = None
        self._log = TemporaryFile(buffering=0)  # noqa: SIM115  (it lasts as long as the worker)
        try_out(self.compile, run, opset, may_refuse=True)  # a chip may have no floats

    def describe(self) -> Description:
        return self._description

    def compile(self, model: onnx.ModelProto) -> "_Model":
        return _Model(self, model)

    def reproducer(self, model: onnx.ModelProto, inputs: Arrays) -> str:
        call = _SERVED if self._serves else _STARTED
        if self._translate:
            call = f"Path(folder, 'model.mlir').write_text({self._translate(model, inputs)!r})\n{' ' * 12}{call}"
        return _SCRIPT.format(run=private_source("run"), call=call)

    def answer(self, case: GraphCase) -> list[Arrays]:
        with TemporaryDirectory(prefix="graphcert-") as name:
            folder = Path(name)
            write_case(folder, case)
            if self._translate:
                (folder / "model.mlir").write_text(self._translate(case.model, case.inputs))
            self._log.truncate(self._log.seek(0))
            status = self._served(folder) if self._serves else self._started(folder)
            self._log.seek(max(self._log.seek(0, os.SEEK_END) - KEPT_OUTPUT, 0))
            said = self._log.read().decode(errors="replace")
            sys.stderr.write(said)  # from where it goes into a finding
            return answers_in(folder, case, status, said)

    def _started(self, folder: Path) -> int:
        return subprocess.run(
            [*self._words, folder], stdin=subprocess.DEVNULL, stdout=self._log, stderr=self._log
        ).returncode

    def _served(self, folder: Path) -> int:
        if self._server is None or self._server.poll() is not None:
            pipe = subprocess.PIPE
            self._server = subprocess.Popen(self._words, stdin=pipe, stdout=pipe, stderr=self._log)
        assert self._server.stdin and self._server.stdout  # noqa: PT018
        with contextlib.suppress(BrokenPipeError):
            os.write(self._server.stdin.fileno(), os.fsencode(folder) + b"\n")
        # Logged last, or its place among the errors would vary, and with it a failure's signature.
        printed = deque[bytes](maxlen=KEPT_OUTPUT)
        for line in self._server.stdout:
            if done := re.fullmatch(rb"done (\d{1,3})\s*", line):
                self._log.writelines(printed)
                return int(done[1])
            printed.append(line[-KEPT_OUTPUT:])
        if self._server.wait() == 0:
            printed.append(b"it ended without a line such as `done 0`")
        self._log.writelines(printed)
        return self._server.returncode or 1


@dataclasses.dataclass
class _Model:
    """A model that the command runs. All its runs go into one folder."""

    command: Command
    model: onnx.ModelProto

    def __call__(self, inputs: Arrays) -> Arrays:
        return self.run_all_at_once([inputs])[0]

    def run_all_at_once(self, runs: Sequence[Arrays]) -> list[Arrays]:
        return self.command.answer(GraphCase(self.model, runs[0], runs[1:]))
