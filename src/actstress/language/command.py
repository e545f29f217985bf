"""The `actstress llm` command. It validates what it can before it imports torch."""

__lazy_modules__ = [
    "actstress.auditing.audit",
    "actstress.auditing.subject",
    "actstress.distortions.schemes",
    "actstress.language.feed_forward",
    "actstress.language.loops.report",
    "actstress.support.devices",
]

from importlib.util import find_spec
from pathlib import Path

from actstress.auditing.audit import audit
from actstress.auditing.subject import AuditSubject
from actstress.distortions.schemes import SCHEMES
from actstress.language.feed_forward import TRACE_TOKEN_COUNT, find_feed_forward_sites
from actstress.language.loops.params import LoopParams
from actstress.language.loops.report import write_loop_report
from actstress.support.devices import select_device
from actstress.support.errors import UserError, make_unknown_name_error
from actstress.support.files import update_output_directory
from actstress.support.schema import validate_value

MAX_TEXT_CHARACTERS = 2_000_000  # a longer text is truncated
AUDIT_BATCH_SIZE = 8  # windows
COMMON_FORMATS = (  # (scheme, bit width)
    ("per_tensor", 8),
    ("dynamic", 8),
    ("fp8", 8),
    ("mx", 8),
    ("mx", 6),
    ("mx", 4),
    ("nvfp4", 4),
    ("group", 4),
)


def analyze_loops(
    model_name: str,
    text_path: Path,
    output_directory: Path,
    prompt_count: int | None,
    device: str | None,
) -> str:
    """Write a report on a pretrained model's repetition loops, and return its summary.

    Args:
        model_name: A hub name or a local directory.
        text_path: The UTF-8 file from which prompts are taken.
        output_directory: The report's directory.
        prompt_count: The maximum number of prompts, or None for the default of `LoopParams`.
        device: A torch device name, or None to select one.
    """
    text = read_text(text_path)
    model_name = _expand_model_name(model_name)
    output_directory = output_directory.expanduser()
    params = validate_value(LoopParams, {} if prompt_count is None else {"prompts": prompt_count})
    _check_transformers_installed()
    report_files = ["README.md", "tables/links.csv"]
    with update_output_directory(
        output_directory, expected_names=report_files
    ) as staging_directory:
        from actstress.language.loops.measure import measure_loops

        scores = measure_loops(model_name, text, text_path, params, select_device(device))
        scores.write_tables(staging_directory / "scores")
        model_label = Path(model_name).resolve().name
        report = write_loop_report(staging_directory, {model_label: scores}, params, text_path.name)
    return report.text


def audit_language_model(
    model_name: str,
    text_path: Path,
    output_directory: Path,
    token_count: int,
    draw_count: int,
    device: str | None,
    format: str | None = None,
    scheme: str | None = None,
) -> str:
    """Audit a pretrained model's layers and feed-forward activations, and return the summary.

    Args:
        model_name: A hub name or a local directory.
        text_path: The UTF-8 file from which windows are taken.
        output_directory: The report's directory.
        token_count: The number of tokens that rank the layers. As many are held out.
        draw_count: The number of draws per window and fault.
        device: A torch device name, or None to select one.
        format: The number format for bit flips, as for `audit`.
        scheme: The quantisation scheme under which layers are ranked, as for `audit`.
    """
    if scheme is not None and scheme not in SCHEMES:
        raise make_unknown_name_error("scheme", scheme, SCHEMES)
    text = read_text(text_path)
    _check_transformers_installed()
    from actstress.language.loading import create_audit_windows, load_model

    model, tokenizer = load_model(_expand_model_name(model_name), select_device(device))
    windows = create_audit_windows(text, text_path, model, tokenizer, token_count)
    sites_by_category = find_feed_forward_sites(model, windows[:1, :TRACE_TOKEN_COUNT])
    windows_per_half = max(token_count // windows.shape[1], 1)
    subject = AuditSubject(
        name=model_name,
        data_name=text_path.name,
        activation_site_names=sites_by_category["feed_forward"],
        compared_formats=COMMON_FORMATS,
        sites_by_category=sites_by_category,
        decode_token=lambda token: tokenizer.decode([token]),
    )
    report = audit(
        model,
        [(batch, batch) for batch in windows.split(AUDIT_BATCH_SIZE)],
        output_directory,
        format=format,
        scheme=scheme,
        examples=2 * windows_per_half,
        clean_examples=len(windows),
        draws=draw_count,
        measure="loss",
        metric="next_token",
        axis=-1,
        name=subject,
    )
    return report.text


def read_text(path: Path) -> str:
    """Read up to `MAX_TEXT_CHARACTERS` from `path`, which must hold non-empty UTF-8 text."""
    encoding_message = f"--text: {path} is not UTF-8 text; save it as UTF-8"
    try:
        with path.expanduser().open(encoding="utf-8-sig") as file:
            text = file.read(MAX_TEXT_CHARACTERS)
    except UnicodeDecodeError:
        raise UserError(encoding_message) from None
    if "\0" in text:  # UTF-16 text can decode as UTF-8 with null characters
        raise UserError(encoding_message)
    if not text.strip():
        raise UserError(f"--text: {path} is empty; pass a file that contains text")
    return text


def _expand_model_name(model_name: str) -> str:
    """Expand `~` in a model's directory. A hub name is returned unchanged."""
    return str(Path(model_name).expanduser()) if model_name.startswith("~") else model_name


def _check_transformers_installed() -> None:
    if not find_spec("transformers"):
        raise UserError(
            "`actstress llm` needs the llm extra, but `transformers` is not installed; run "
            "`pip install '.[llm]'` in the checkout"
        )
