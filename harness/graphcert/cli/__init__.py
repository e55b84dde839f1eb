"""The `graphcert` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

import gc
import io
import os
import signal
import sys
import threading
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from graphcert import __version__
from graphcert.cli.machine import cores
from graphcert.interface.errors import SetupError, Unavailable, require_posix
from graphcert.results.records import ExitStatus
from graphcert.results.text import clipped, printable

_backend = click.option(
    "--backend", multiple=True, metavar="SPEC", help="NAME[:key=value,...]. Repeat to test several."
)
_out = click.option("--out", metavar="DIR", help="Where results and findings go.")
_seed = click.option("--seed", type=int, metavar="N", help="The seed of all generated cases. [default: 0]")
_against = click.option("--against", metavar="SPEC", help="Also measure the distance from this backend, in ULP.")
_max_ulp = click.option("--max-ulp", type=int, metavar="N", help="Fail beyond this distance; 0 is bit for bit.")
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_only = click.option(
    "--only", multiple=True, metavar="PREFIX", help="Only requirements whose id starts so. Repeatable."
)
_skip = click.option("--skip", multiple=True, metavar="PREFIX", help="No requirement whose id starts so. Repeatable.")
_inference_only = click.option("--inference-only", is_flag=True, help="Skip all that trains or needs sessions.")
_effort = click.option("--effort", metavar="smoke|ci|certify", help="How many cases to try. [default: smoke]")
_claim = click.option(
    "--claim", multiple=True, metavar="NAME|FILE.toml", help="Run this claim's requirements. Repeatable."
)
_waivers = click.option("--waivers", multiple=True, metavar="FILE", help="Known failures, in TOML. Repeatable.")
_known_bugs = click.option("--known-bugs", is_flag=True, help="Also use the waivers that come with each backend.")
_write_waivers = click.option("--write-waivers", metavar="FILE", help="Write a waiver for each failure of this run.")
_host = click.option("--host", multiple=True, metavar="HOST[:key=value]", help="Spread them over ssh. Repeatable.")
_share = click.FloatRange(0)
_path = click.Path(path_type=Path)


class _Jobs(click.IntRange):
    def __init__(self) -> None:
        super().__init__(1, 1024)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(cores() if value == "auto" else value, param, ctx)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="graphcert")
def cli() -> None:
    """Certify an ONNX graph compiler.

    Exit status: 0 nothing failed and something was decided; 1 a failure; 2 wrong usage, input or set-up;
    3 the run is incomplete, decided nothing, or hit a fault in graphcert.
    """


@cli.command()
@_backend
@_only
@_skip
@_inference_only
@_effort
@_seed
@_out
@_against
@_max_ulp
@_waivers
@_known_bugs
@_write_waivers
@_claim
@click.option("-x", "--exitfirst", is_flag=True, help="Stop at the first failure that no waiver covers.")
@click.option("--shard", metavar="I/N", help="Only this part of the requirements, counting from 1.")
@click.option("--resume", is_flag=True, help="Keep what the run in the result folder has finished.")
@click.option("-n", "--jobs", type=_Jobs(), metavar="N|auto", help="Processes that run requirements. [default: 1]")
@_host
def run(**given: Any) -> int:
    """Run the conformance suite. Defaults can stand in [tool.graphcert] of pyproject.toml."""
    from graphcert.cli.run import run_suite

    return run_suite(given)


@cli.command()
@_backend
@click.option("--seconds", type=float, required=True, metavar="N", help="How long to search, for each backend.")
@_seed
@click.option("-n", "--jobs", type=_Jobs(), metavar="N|auto", help="Searches at once. [default: one a core or device]")
@_host
@click.option("--shard", metavar="I/N", help="Only this part of the cases, counting from 1.")
@_out
@click.option(
    "--only", multiple=True, metavar="WORD", help="Only this operator, type, idiom or kind of case. Repeatable."
)
@click.option(
    "--from", "models", type=_path, multiple=True, metavar="MODEL", help="Also cut up this model. Repeatable."
)
@click.option("--since", type=_path, metavar="DIR", help="Go on from this hunt, and set aside what it found.")
@click.option("--baseline", metavar="SPEC", help="Set aside what this backend gets wrong too.")
@_waivers
@_known_bugs
@_write_waivers
@click.option(
    "--steer/--no-steer", default=True, help="Combine idioms, and mutate what reaches a pass. [default: steer]"
)
def hunt(
    seconds: float,
    jobs: int | None,
    only: tuple[str, ...],
    models: tuple[Path, ...],
    since: Path | None,
    baseline: str | None,
    steer: bool,
    **given: Any,
) -> int:
    """Search for miscompilations, and reduce each cause to one small finding."""
    from graphcert.cli.hunt import hunt_for
    from graphcert.hunt.options import Options

    return hunt_for(jobs, given, Options(only, models, steer, seconds, baseline=baseline), since)


@cli.command()
@click.argument("path", type=_path)
@_backend
@click.option(
    "--inputs", multiple=True, metavar="[NAME=]FILE", help="A model's inputs: .npz, .npy, .pb or a folder. Repeatable."
)
@click.option("--dim", multiple=True, metavar="NAME=N", help="The length of a symbolic dimension. Repeatable.")
@click.option("--nodes", metavar="FIRST..LAST", help="Only this range of nodes, by their names or numbers.")
@click.option(
    "--dumps", type=_path, metavar="DIR", help="Judge the tensors that a debugger has dumped, and run nothing."
)
@click.option("--seed", type=int, metavar="N", help="The seed of generated inputs. [default: 0]")
@_out
@_against
@_max_ulp
@click.option(
    "--rtol", type=_share, metavar="X", default=1e-3, show_default=True, help="For stored outputs that no rule reaches."
)
@click.option("--atol", type=_share, metavar="X", default=1e-7, show_default=True, help="Likewise.")
@_waivers
@_known_bugs
@click.option("--accept-undecided", is_flag=True, help="Exit with 0 even if the outputs were not decided.")
@click.option("--train", is_flag=True, help="Train the model, and judge every gradient and update.")
@click.option("--loss", metavar="TENSOR", help="With --train: the loss, or a tensor to put a squared error on.")
@click.option("--weights", multiple=True, metavar="PATTERN", help="With --train: what is trained. Repeatable.")
@click.option("--optimizer", metavar="NAME[:key=value]", help="With --train. [default: sgd:lr=0.001,mm=0.9]")
@click.option("--precision", metavar="NAME", help="With --train: master, bfloat16, float8 and so on. [default: given]")
@click.option(
    "--steps",
    type=click.IntRange(0, 10_000),
    metavar="N",
    help="Of a decoder after its prompt, or of --train. [default: 2]",
)
def check(
    path: Path,
    inputs: tuple[str, ...],
    dim: tuple[str, ...],
    nodes: str | None,
    dumps: Path | None,
    rtol: float,
    atol: float,
    accept_undecided: bool,
    train: bool,
    **given: Any,
) -> int:
    """Judge a model, a folder in ONNX's test-data layout or a folder of those, or replay a finding."""
    from graphcert.cli.check import check_path, showing_progress
    from graphcert.modelcheck.references import Tolerance
    from graphcert.modelcheck.subjects import ModelOptions
    from graphcert.models.trainable import Training

    steps, options = given.pop("steps"), {key: given.pop(key) for key in ("loss", "weights", "optimizer", "precision")}
    options = {key: value for key, value in options.items() if value not in (None, ())}
    if options and not train:
        raise SetupError(f"--{next(iter(options))} needs --train")
    chosen = {"train": train, "dumps": dumps, "against": given["against"], "nodes": nodes is not None}
    if (modes := [f"--{key}" for key, value in chosen.items() if value])[1:] and (train or dumps):
        raise SetupError(f"{modes[0]} cannot be combined with {modes[1]}")
    if train and steps == 0:
        raise SetupError("--train needs at least one step")
    training = Training(**options, **{"steps": steps} if steps else {}) if train else None
    model_options, tolerance = ModelOptions(inputs, dim, nodes, train), Tolerance(rtol, atol)
    with showing_progress():
        return check_path(path, given, model_options, tolerance, accept_undecided, training, steps, dumps)


@cli.command()
@_backend
@_json
@click.option("--write", type=_path, metavar="FILE", help="Also find what it takes, and write all that as a profile.")
def probe(as_json: bool, write: Path | None, **given: Any) -> int:
    """Measure a backend's numerics, and print the declaration. The status is 1 if the present one is not kept."""
    from graphcert.cli.probe import probe_backends

    return probe_backends(given, as_json, write)


@cli.command()
@_json
def backends(as_json: bool) -> int:
    """List the registered backends."""
    from graphcert.cli.listings import list_backends

    return list_backends(as_json)


@cli.command()
@_backend
@_json
def passes(as_json: bool, **given: Any) -> int:
    """List the passes that SPEC:without=A+B can disable."""
    from graphcert.cli.listings import list_passes

    return list_passes(given, as_json)


@cli.command()
@click.option("--only", multiple=True, metavar="PREFIX", help="Only those whose id starts so. Repeatable.")
@_json
def requirements(only: tuple[str, ...], as_json: bool) -> int:
    """List the requirements."""
    from graphcert.cli.listings import list_requirements

    return list_requirements(only, as_json)


@cli.command()
@_json
def claims(as_json: bool) -> int:
    """List the claims that a run can earn."""
    from graphcert.cli.listings import list_claims

    return list_claims(as_json)


@cli.command("new-backend")
@click.argument("name")
@click.option("--out", type=_path, metavar="DIR", help="The new project's folder. [default: NAME]")
@click.option(
    "--input",
    "format_",
    type=click.Choice(["onnx", "stablehlo", "torch-export"]),
    default="onnx",
    show_default=True,
    help="What your compiler takes.",
)
def new_backend(name: str, out: Path | None, format_: str) -> int:
    """Start an installable plugin for your compiler."""
    from graphcert.cli.scaffold import scaffold

    return scaffold(name, out or Path(name), format_)


@cli.command()
@click.argument("folder", type=_path)
@click.option("--out", type=_path, metavar="DIR", help="Where the files go. [default: FOLDER]")
def report(folder: Path, out: Path | None) -> int:
    """Write an HTML report, JUnit XML, a Markdown summary and a badge."""
    from graphcert.reports import write_reports

    for path in write_reports(folder, out):
        click.echo(printable(str(path)))
    return ExitStatus.OK


@cli.command()
@click.option("--backend", required=True, metavar="SPEC", help="Any name for the device, and what it declares.")
@_only
@_skip
@_inference_only
@_claim
@_effort
@_seed
@click.option("--out", type=_path, required=True, metavar="DIR", help="A new folder for the cases.")
def export(out: Path, **given: Any) -> int:
    """Write plain-graph cases as folders, for a device that has no link to the harness."""
    from graphcert.cli.offline import export_cases

    return export_cases(given, out)


@cli.command()
@click.argument("folder", type=_path)
@_out
@_waivers
@_known_bugs
@_write_waivers
def judge(folder: Path, **given: Any) -> int:
    """Judge the outputs that a device has written into exported cases."""
    from graphcert.cli.offline import judge_outputs

    return judge_outputs(folder, given)


@cli.command()
@click.argument("folder", type=_path)
@click.option(
    "--key", type=_path, required=True, metavar="FILE", help="A private SSH key, or a public one in the agent."
)
def sign(folder: Path, key: Path) -> int:
    """Sign a certificate. That shows who vouches for the result, not that the run happened."""
    from graphcert.cli.folders import sign_folder

    return sign_folder(folder, key)


@cli.command()
@click.argument("folder", type=_path)
@click.option("--signers", type=_path, metavar="FILE", help="Require a signature by one of these allowed signers.")
def verify(folder: Path, signers: Path | None) -> int:
    """Check that a result folder is whole, consistent, and bears out its claims."""
    from graphcert.cli.folders import verify_folder

    return verify_folder(folder, signers)


@cli.command()
@click.argument("old", type=_path)
@click.argument("new", type=_path)
@_json
def diff(old: Path, new: Path, as_json: bool) -> int:
    """Compare two runs. The status is 1 after a new or worse failure, lost support or claims, or looser numerics."""
    from graphcert.cli.folders import diff_folders

    return diff_folders(old, new, as_json)


@cli.command()
@click.argument("folders", type=_path, nargs=-1, required=True)
@click.option("--out", type=_path, required=True, metavar="DIR", help="The merged result folder.")
def merge(folders: tuple[Path, ...], out: Path) -> int:
    """Join the results of shards and matrix jobs."""
    from graphcert.cli.folders import merge_folders

    return merge_folders(folders, out)


@cli.command()
@click.argument("names", nargs=-1)
@click.option("--effort", metavar="smoke|ci|certify", default="ci", show_default=True, help="How many cases to try.")
@click.option("--seed", type=int, metavar="N", default=0, show_default=True, help="The seed of all generated cases.")
@click.option("--mechanical", is_flag=True, help="Try the faults made from ONNX's schemas, and not the others.")
@click.option("--on", "options", metavar="KEY=VALUE,...", default="", help="Further options for each faulty backend.")
@click.option("--list", "only_list", is_flag=True, help="Only name the faults.")
@_json
def faults(names: tuple[str, ...], **given: Any) -> int:
    """Show which requirements catch the simulator's planted faults."""
    from graphcert.cli.faults import try_faults

    return try_faults(names, **given)


def main(arguments: Sequence[str] | None = None) -> None:
    # By default the collector goes through all that is imported again and again.
    gc.set_threshold(100_000)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.unraisablehook = _keep_interrupt
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may have letters that the locale lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(status_of(arguments))


def _keep_interrupt(ignored: Any) -> None:
    """Send a Ctrl-C again if Python has dropped it, as it does in a finaliser or a callback of the collector."""
    if issubclass(ignored.exc_type, KeyboardInterrupt):
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGTERM)).start()
    else:
        sys.__unraisablehook__(ignored)


def status_of(arguments: Sequence[str] | None) -> int:
    try:
        require_posix()
        return int(cli.main(arguments, prog_name="graphcert", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.ClickException as error:
        _complain(error.format_message())
    except SetupError as error:
        _complain(str(error))
        return ExitStatus.INCONCLUSIVE if isinstance(error, Unavailable) else ExitStatus.USAGE
    except (click.Abort, KeyboardInterrupt):
        _complain("interrupted")
        return ExitStatus.INCONCLUSIVE
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitStatus.INCONCLUSIVE
    except OSError as error:
        _complain(str(error))
        return ExitStatus.INCONCLUSIVE
    except MemoryError:
        _complain("out of memory; try smaller inputs")
        return ExitStatus.INCONCLUSIVE
    except Exception:
        traceback.print_exc()
        _complain("this is a fault in graphcert, and says nothing about the backend")
        return ExitStatus.INCONCLUSIVE
    return ExitStatus.USAGE


def _complain(message: str) -> None:
    click.echo(f"graphcert: {clipped(message, 1000)}", err=True)
