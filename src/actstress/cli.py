"""The `actstress` command. Its imports are lazy, so that `--help` starts quickly."""

__lazy_modules__ = [
    "actstress.config.grid",
    "actstress.config.overrides",
    "actstress.experiments.run",
    "actstress.experiments.sweep",
    "actstress.language.command",
]

import atexit
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import actstress
from actstress.config.grid import parse_grid
from actstress.config.overrides import load_params
from actstress.experiments.run import run_pipeline
from actstress.experiments.sweep import run_sweep
from actstress.language.command import analyze_loops, audit_language_model
from actstress.support.errors import UserError, handle_command_errors
from actstress.support.runtime import freeze_gc

DEFAULT_TOKEN_COUNT = 512
DEFAULT_MASK_COUNT = 8

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

# A shell does not expand the tilde in `--out=~/results`.
PathOption = partial(Option, parser=lambda text: Path(text).expanduser())
DeviceOption = Annotated[
    str | None,
    Option("--device", help="auto, cpu, cuda or cuda:N. Default: $ACTSTRESS_DEVICE, else auto."),
]
ParamsFileOption = Annotated[
    Path | None,
    PathOption("--params", metavar="FILE", help="A params file. Default: the article's settings."),
]


def print_version(is_requested: bool) -> None:
    """Print the version and exit, if `--version` was passed."""
    if is_requested:
        print(f"actstress {actstress.__version__}")
        raise typer.Exit


@app.callback()
def declare_global_options(
    _: Annotated[
        bool, Option("--version", callback=print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Measure how the activation function changes a network's robustness."""


@app.command("run")
def handle_run(
    output_directory: Annotated[
        Path, PathOption("--out", metavar="DIR", help="The directory for data/ and reports/.")
    ],
    params_path: ParamsFileOption = None,
    overrides: Annotated[
        list[str] | None,
        Option("--set", "-S", metavar="KEY=VALUE", help="Override one param; may be repeated."),
    ] = None,
    device_name: DeviceOption = None,
) -> None:
    """Train, stress and report, with no DVC or git."""
    params = load_params(params_path, overrides or ())
    print(run_pipeline(params, output_directory, device_name))
    print(f"\nReport: {output_directory / 'reports' / 'README.md'}")


@app.command("sweep")
def handle_sweep(
    output_directory: Annotated[
        Path,
        PathOption("--out", metavar="DIR", help="The directory for reports/; a rerun resumes it."),
    ],
    overrides: Annotated[
        list[str] | None,
        Option("--set", "-S", metavar="KEY=A,B", help="A param's values; may be repeated."),
    ] = None,
    tuned_overrides: Annotated[
        list[str] | None,
        Option(
            "--tune", metavar="KEY=A,B", help="Select each activation's value on held-out data."
        ),
    ] = None,
    should_match: Annotated[
        bool, Option("--match", help="Compare activations at an equal clean score.")
    ] = False,
    params_path: ParamsFileOption = None,
    device_name: DeviceOption = None,
    cluster_address: Annotated[
        str | None,
        Option("--cluster", metavar="ADDRESS", help="A Dask scheduler to execute the runs on."),
    ] = None,
) -> None:
    """Run a grid of settings, and show where each activation's gap holds."""
    grid = parse_grid(params_path, overrides or (), tuned_overrides or (), should_match)
    report = run_sweep(grid, output_directory, device_name, cluster_address)
    print(f"{report}\n\nReport: {output_directory / 'reports' / 'README.md'}")
    if report.failures:
        raise UserError(
            f"{len(report.failures)} of the runs failed; repeat the command to retry only those"
        )


@app.command("compare")
def handle_compare(
    results: Annotated[
        list[str],
        Argument(
            metavar="A B...", help="Experiments, git revisions, output directories or workspace."
        ),
    ],
    figure_path: Annotated[
        Path, PathOption("--figure", metavar="FILE", help="The PNG file to write.")
    ] = Path("compare.png"),
    output_directory: Annotated[
        Path, PathOption("--out", metavar="DIR", help="The directory for the report.")
    ] = Path("compare-report"),
    metric: Annotated[
        str, Option("--metric", metavar="NAME", help="accuracy, loss, ece or any column.")
    ] = "auto",
    higher_is_better: Annotated[
        bool | None,
        Option("--higher-is-better/--lower-is-better", help="The direction of another column."),
    ] = None,
) -> None:
    """Show whether results differ from the first by more than noise."""
    results_by_name: dict[str, str] = {}
    for position, result in enumerate(results, 1):
        name = f"{result} ({position})" if result in results_by_name else result
        results_by_name[name] = result
    report = actstress.compare(
        results_by_name,
        output_directory,
        figure=figure_path,
        metric=metric,
        higher_is_better=higher_is_better,
    )
    print(report)
    print(f"\nReport: {output_directory / 'README.md'}")


@app.command("llm")
def handle_llm(
    model: Annotated[
        str, Argument(metavar="MODEL", help="A causal model's hub name or directory.")
    ],
    text_path: Annotated[
        Path, PathOption("--text", metavar="FILE", help="The UTF-8 text to score the model on.")
    ],
    output_directory: Annotated[
        Path | None,
        PathOption(
            "--out",
            metavar="DIR",
            help="The directory for the report. Default: llm-report, or loops-report.",
        ),
    ] = None,
    token_count: Annotated[
        int | None,
        Option(
            "--tokens",
            min=16,
            max=100_000,
            help=f"The number of tokens to score. Default: {DEFAULT_TOKEN_COUNT}.",
        ),
    ] = None,
    mask_count: Annotated[
        int | None,
        Option(
            "--masks",
            min=2,
            max=1000,
            help=f"The number of masks per layer and level. Default: {DEFAULT_MASK_COUNT}.",
        ),
    ] = None,
    number_format: Annotated[
        str | None,
        Option("--format", help="For bit flips: float32, bfloat16, float16, int8 or uint8."),
    ] = None,
    scheme: Annotated[
        str | None,
        Option(
            "--scheme",
            help="To rank layers under: static (the default), per_tensor, dynamic, group, fp8, mx "
            "or nvfp4.",
        ),
    ] = None,
    should_analyze_loops: Annotated[
        bool, Option("--loops", help="Instead, test whether dominant units make the model loop.")
    ] = False,
    prompt_count: Annotated[
        int | None, Option("--prompts", help="The number of prompts to continue, with --loops.")
    ] = None,
    device_name: DeviceOption = None,
) -> None:
    """Find a language model's best number format and worst layers, or the cause of its loops."""
    audit_options = {
        "--tokens": token_count,
        "--masks": mask_count,
        "--format": number_format,
        "--scheme": scheme,
    }
    inapplicable_options = audit_options if should_analyze_loops else {"--prompts": prompt_count}
    for option, value in inapplicable_options.items():
        if value is not None:
            raise UserError(
                f"{option}={value} does not apply: --prompts goes with --loops, "
                "and --tokens, --masks, --format and --scheme without it"
            )
    if should_analyze_loops:
        output_directory = output_directory or Path("loops-report")
        print(analyze_loops(model, text_path, output_directory, prompt_count, device_name))
    else:
        output_directory = output_directory or Path("llm-report")
        report = audit_language_model(
            model,
            text_path,
            output_directory,
            token_count or DEFAULT_TOKEN_COUNT,
            mask_count or DEFAULT_MASK_COUNT,
            device_name,
            number_format,
            scheme,
        )
        print(report)
    print(f"Report: {output_directory / 'README.md'}")


def main() -> None:
    """Run the `actstress` command."""
    atexit.register(freeze_gc)  # skips the garbage collections at interpreter shutdown
    with handle_command_errors():
        app()
