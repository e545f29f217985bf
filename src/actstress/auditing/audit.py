"""The `audit` entry point: validates the arguments and runs the audit's steps in order."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt, PositiveInt
from torch import nn

from actstress.auditing.auditor import Auditor
from actstress.auditing.bit_flips import evaluate_bit_flips
from actstress.auditing.channels_last import use_channels_last
from actstress.auditing.clamp import calibrate_clamp
from actstress.auditing.defences import save_defences, suspend_defences
from actstress.auditing.faults import (
    build_targets,
    drop_ineffective_levels,
    resolve_distortions,
    resolve_sites,
)
from actstress.auditing.fusion import ConvolutionFuser
from actstress.auditing.magnitudes import find_largest_activations
from actstress.auditing.quantization import evaluate_quantization
from actstress.auditing.ranking import DEGRADATION_COLUMNS, rank_layers
from actstress.auditing.report import AuditResults, AuditSettings, write_audit_report
from actstress.auditing.sampling import MIN_EXAMPLE_COUNT, sample_examples
from actstress.auditing.subject import AuditSubject
from actstress.distortions.hardware import FORMAT_BITS
from actstress.evaluation.params import MaskCount
from actstress.injection.calibration import Calibration
from actstress.injection.hooks import ValueSite
from actstress.injection.injector import InjectionContext
from actstress.injection.model import wrap_model
from actstress.injection.outputs import OutputSelector
from actstress.injection.scoring import Scorer
from actstress.injection.sites import Patterns
from actstress.reporting.writer import Report
from actstress.support.errors import UserError, make_unknown_name_error
from actstress.support.files import update_output_directory
from actstress.support.parallel import Progress
from actstress.support.schema import validate_value

PROGRESS_STEP_COUNT = 5
# Of a batch's input, such as 8 images of 224 × 224. The estimate holds five gradients per value.
MAX_RANKING_BATCH_ELEMENTS = 1_250_000


def audit(
    model: nn.Module,
    data: Iterable[Any],
    out: str | PathLike[str] = "audit-report",
    *,
    format: str | None = None,
    scheme: str | None = None,
    sites: Patterns | None = None,
    distortions: Mapping[Any, Any] | None = None,
    examples: int = 64,
    clean_examples: int = 1024,
    draws: int = 1,
    seed: int = 0,
    measure: str = "accuracy",
    metric: str = "auto",
    output: OutputSelector = None,
    axis: int | None = None,
    name: str | AuditSubject | None = None,
) -> Report:
    """Rank a model's layers by sensitivity, test bit flips and two mitigations, and write a report.

    The mitigations are mixed precision and a clamp on the activations.

    Args:
        model: A classifier or a language model. Its state is restored afterwards. A clamp from
            `defend` is disabled during the audit.
        data: Batches as for `stress`, with or without labels, in any order. The examples must
            lie along the first axis, and their outputs must not depend on each other.
        out: The report's directory. `actstress.defend(model, out)` applies the clamp saved there.
        format: The number format in which bits are flipped: `"float32"`, `"bfloat16"`,
            `"float16"`, the symmetric `"int8"` or the affine `"uint8"`. The default is float32, or
            the model's half-precision dtype.
        scheme: The deployment's quantisation scheme: `"static"` (the default), `"per_tensor"`,
            `"dynamic"`, `"group"`, `"fp8"`, `"mx"` or `"nvfp4"`. If it is given, the report leads
            with its effect. `"group"` quantises only weights.
        sites: Module names, globs or types, as for `stress`, but not named groups. By default,
            each layer's weight and input are quantised, and the activations get the other
            distortions. If `sites` include values, bits are flipped in those instead of in all
            activations.
        distortions: Levels by distortion, as for `stress`. Only `quantize` is applied to weights.
            The default is that of `sensitivity`, with the bit widths that `scheme` allows.
        examples: The number of examples under fault injection. Half of them are held out.
        clean_examples: The number of examples sampled from `data`. One half calibrates the
            clamp's limits, and the other half measures its cost on clean data.
        draws: The number of random draws per example, distortion and level. The number of bit
            flips grows with it.
        seed: The random seed for the sample of examples and for the draws.
        measure: The score whose degradation is reported: `"accuracy"` or `"loss"`.
        metric: `"classification"`, `"next_token"`, or `"auto"` for whichever fits the outputs.
            A function is not accepted.
        output: The index or key of the model output to score, or a function that selects it.
        axis: The unit axis of the sites' values, if not the one that `actstress.sites` shows.
        name: The model's name in the report's title. The default is its class name.

    Returns:
        The report, with `finding`, `recommended` (`"clamp"` or `None`), and a DataFrame for each
        CSV file in `tables/`, under that file's name.

    Raises:
        UserError: If an argument is invalid, or rebatching `data` changes the model's outputs.
    """
    distortion_levels, scheme_name = resolve_distortions(distortions, scheme)
    draws = validate_value(MaskCount, draws, "draws")
    seed = validate_value(NonNegativeInt, seed, "seed")
    examples = max(validate_value(PositiveInt, examples, "examples"), MIN_EXAMPLE_COUNT)
    sample_size = max(validate_value(PositiveInt, clean_examples, "clean_examples"), examples)
    if measure not in DEGRADATION_COLUMNS:
        raise make_unknown_name_error("measure", measure, DEGRADATION_COLUMNS)
    if callable(metric):
        raise UserError(
            f"`metric` is the callable {metric!r}; an audit expects 'auto', 'classification' or "
            "'next_token'. For a custom metric, use `stress`"
        )
    if isinstance(sites, Mapping):
        raise UserError(
            f"`sites` is a mapping with keys {list(sites)}; an audit ranks single sites, so pass "
            "them as a list, not as named groups"
        )
    subject = name if isinstance(name, AuditSubject) else AuditSubject(name or type(model).__name__)

    output_directory = Path(out).expanduser()
    report_files = ["README.md", "tables/caps.csv"]
    with (
        update_output_directory(output_directory, expected_names=report_files) as staging_directory,
        suspend_defences(model),
        wrap_model(model, seed=seed, axis=axis) as wrapped_model,
    ):
        format = _resolve_format(model, format)
        scorer = Scorer(wrapped_model, metric, output)
        sample = sample_examples(scorer, data, sample_size, seed)
        selection_examples = sample.selection.take_first(examples // 2).limit_batch_elements(
            MAX_RANKING_BATCH_ELEMENTS
        )
        held_out_examples = sample.held_out.take_first(examples // 2)
        selection_batches = list(selection_examples.iter_batches())
        held_out_batches = list(held_out_examples.iter_batches())
        first_batch = next(sample.selection.take_first(2).iter_batches())
        audit_sites = resolve_sites(
            wrapped_model, sites, subject.activation_site_names, first_batch.inputs
        )
        quantized_sites, distorted_sites, activations = audit_sites
        targets = build_targets(audit_sites, distortion_levels)
        calibrated_sites = [
            site for target in targets for site in target.sites if isinstance(site, ValueSite)
        ]
        if subject.compared_formats:
            calibrated_sites = list(dict.fromkeys([*calibrated_sites, *quantized_sites.values]))
        fuser = ConvolutionFuser(scorer, first_batch)
        fault_sites = audit_sites.list_fault_sites()
        with (
            closing(Progress(f"audit on {wrapped_model.device}", PROGRESS_STEP_COUNT)) as progress,
            use_channels_last(scorer, first_batch),
            fuser.fuse_layers([*fault_sites, *activations.sites, *activations.clamp_sites]),
        ):
            with wrapped_model.prepare_passes(first_batch.inputs) as passes:
                wrapped_model.call_cache.enable_if_exact(partial(passes.run_pass, compare_all=True))
            # A quantiser whose range excluded the held-out examples would measure clipping error.
            calibration_batches = [*selection_batches, *held_out_batches]
            calibration = Calibration(wrapped_model, calibrated_sites, calibration_batches)
            targets = drop_ineffective_levels(targets, calibration)
            auditor = Auditor(InjectionContext(wrapped_model, calibration, draws), metric, scorer)
            magnitudes = find_largest_activations(
                wrapped_model,
                subject,
                distorted_sites or activations.clamp_sites,
                selection_examples,
            )
            progress.advance()
            ranking = rank_layers(auditor, targets, selection_batches, measure)
            progress.advance()
            quantization = evaluate_quantization(
                auditor,
                quantized_sites,
                ranking,
                scheme_name,
                subject.compared_formats,
                held_out_batches,
                measure,
            )
            progress.advance()
            clean = calibrate_clamp(auditor, activations.clamp_sites, sample)
            progress.advance()
            with fuser.pack_kernels():
                flips = evaluate_bit_flips(
                    auditor, activations, clean.limits, held_out_examples, format
                )
            progress.advance()
        results = AuditResults(ranking, quantization, clean, flips, magnitudes)
        leads_with_formats = bool(scheme or subject.compared_formats)
        settings = AuditSettings(format, measure, scheme_name, quantized_sites, leads_with_formats)
        report = write_audit_report(staging_directory, subject, results, sample, settings)
        save_defences(staging_directory, model, clean.limits, report.recommended)
    return report


def _resolve_format(model: nn.Module, format: str | None) -> str:
    """Validate `format` against the dtypes of the model's weights, or infer it from them."""
    dtypes = {str(weight.dtype).removeprefix("torch.") for weight in model.parameters()}
    half_dtype = min(dtypes & {"bfloat16", "float16"}, default=None)
    if format is not None and format not in FORMAT_BITS:
        raise make_unknown_name_error("format", format, FORMAT_BITS)
    if half_dtype and format not in (None, half_dtype, "int8", "uint8"):
        raise UserError(
            f"`format` is {format!r}, but the model holds {half_dtype}, which cannot represent "
            f"its bits; expected {half_dtype!r}, 'int8' or 'uint8'"
        )
    return format or half_dtype or "float32"
