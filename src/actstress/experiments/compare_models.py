"""`compare_models`: a standard suite of distortions on trained models, and its comparison."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, cast

import pandas as pd
from torch import Tensor, nn

from actstress.distortions import MASKS
from actstress.distortions.distortion import INPUT_SITE
from actstress.experiments.compare import check_output_paths, write_comparison
from actstress.experiments.model_targets import TargetResolver
from actstress.injection.batches import Batch, count_examples, read_batches
from actstress.injection.calibration import find_defences
from actstress.injection.injector import DistortionLevels, Target
from actstress.injection.input_injector import split_distortions
from actstress.injection.scoring import BUILT_IN_METRICS, KEY_COLUMNS, Metric
from actstress.injection.sites import Patterns
from actstress.injection.stress import ResolvedTargets, stress
from actstress.injection.targets import parse_distortions
from actstress.reporting.comparison.suite_setup import SuiteSetup
from actstress.reporting.writer import Report
from actstress.statistics.metric import METRICS, resolve_metric
from actstress.support.errors import UserError, make_unknown_name_error
from actstress.support.files import write_text
from actstress.support.parallel import Progress
from actstress.support.tensors import clone_tensors, find_tensors

LAYER_SUITE = (*MASKS, "quantize", "prune")
IMAGE_SUITE = ("gaussian_noise", "blur", "pgd")
MAX_LOADED_BYTES = 2**32

ModelKey = tuple[str, int]  # a name in `models`, and an index in its list


class _ModelPlan(NamedTuple):
    """A model, with its own targets and its own value of the argument `defences`."""

    model: nn.Module
    targets: list[Target]
    defences: Any


def compare_models(
    models: Mapping[str, Sequence[nn.Module]],
    data: Iterable[Any],
    out: str | PathLike[str] = "compare-report",
    sites: Patterns | Mapping[str, Patterns] | None = None,
    distortions: Mapping[Any, Any] | None = None,
    *,
    metric: str | Metric = "accuracy",
    higher_is_better: bool | None = None,
    figure: str | PathLike[str] | None = None,
    seed: int = 0,
    **stress_options: Any,
) -> Report:
    """Run `stress` on models that were trained elsewhere, and `compare` each kind with the first.

    Args:
        models: Maps at least two names to equally long lists of models, one for each training
            seed. Models at the same index are paired, and get the same draws. A model with
            non-finite parameters counts as a diverged seed.
        data: Batches, as for `stress`. It is read once, so that every model gets the same batches.
        out: The output directory for the report. Until that is written, the scores so far are in
            `partial-scores-N.csv` there.
        sites: As for `stress`. The default is two site groups: all activations and all weights.
            Types in one list are alternatives, as in `[nn.GELU, Snake]`: each model needs one.
        distortions: As for `stress`. The default is `deletion`, `spike`, `noise`, `quantize` and
            `prune` and, for images, `gaussian_noise`, `blur` and `pgd`. Unless `sites` is given
            too, masks skip the weights, and `prune` skips the activations.
        metric: The column to compare: `"accuracy"`, `"loss"` or `"ece"`. Or a `metric` of `stress`,
            whose first column is then compared.
        higher_is_better: The direction of a metric that is a function.
        figure: As for `compare`.
        seed: The random seed of the first models' draws. Those at index i use `seed + i`.
        **stress_options: Other keywords of `stress`, such as `input_range` and `masks`.

    Returns:
        The report, as `compare` returns it.
    """
    _check_models(models)
    output_directory, figure_path = check_output_paths(out, figure)
    _check_metric(metric, higher_is_better)
    is_stress_metric = callable(metric) or metric in BUILT_IN_METRICS
    options: dict[str, Any] = {
        "metric": metric if is_stress_metric else "auto",
        "ece": not callable(metric),
    }
    options |= stress_options
    defences = options.pop("defences", None)

    first_model = next(iter(models.values()))[0]
    data = _load_batches(data)
    batches = list(read_batches(first_model, data, forward=options.get("forward")))
    inputs = batches[0].inputs
    if batches[0].targets is None and not callable(metric):
        raise UserError(
            "`data` has no labels, so a model that ignores its input would score best; expected "
            "(inputs, targets) batches, or a function as `metric`"
        )
    is_split_by_kind = sites is None or distortions is None
    omitted_distortions = []
    if distortions is None:
        distortions = {name: {} for name in _list_suite(inputs, has_logits=not callable(metric))}
        omitted_distortions = [name for name in IMAGE_SUITE if name not in distortions]
    input_levels, site_levels = split_distortions(parse_distortions(distortions))

    # Every model's sites are resolved before any is scored.
    converged_models = _select_converged_models(models)
    resolver = TargetResolver([model for group in models.values() for model in group], inputs)
    plans = {}
    for key, model in converged_models.items():
        with _name_model_in_errors(key):
            targets = resolver.find_targets(model, sites, site_levels, is_split_by_kind)
            plans[key] = _ModelPlan(model, targets, resolver.select_defences(model, defences))
            find_defences(model, plans[key].defences)
    setup = _describe_setup(plans, batches, input_levels, options, omitted_distortions)

    tables: dict[ModelKey, pd.DataFrame] = {}
    with _reserve_partial_scores(output_directory) as partial_path:
        with closing(Progress("stress models", len(plans))) as progress:
            for key, plan in plans.items():
                with _name_model_in_errors(key):
                    tables[key] = stress(
                        plan.model,
                        data,
                        cast(Any, ResolvedTargets(plan.targets)),
                        distortions,
                        seed=seed + key[1],
                        defences=plan.defences,
                        **options,
                    )
                _save_partial_scores(partial_path, tables)
                progress.advance()
        results = {name: _join_seeds(tables, name, len(models[name])) for name in models}
        column = next(iter(tables.values())).columns[len(KEY_COLUMNS)]
        column = column if is_stress_metric else str(metric)
        return write_comparison(
            results, output_directory, figure_path, column, higher_is_better, setup
        )


def _check_models(models: Any) -> None:
    """Raise `UserError` unless `models` maps names to equally many distinct modules."""
    if not isinstance(models, Mapping) or len(models) < 2:
        actual = list(models) if isinstance(models, Mapping) else type(models).__name__
        raise UserError(
            f"`models`: expected a mapping of at least two names, with the reference first; got "
            f"{actual}"
        )
    for name, modules in models.items():
        is_list = isinstance(modules, list | tuple | nn.ModuleList) and len(modules) > 0
        if not is_list or not all(isinstance(module, nn.Module) for module in modules):
            raise UserError(
                f"`models[{name!r}]`: expected a non-empty list of modules, one for each seed; got "
                f"a {type(modules).__name__} that is not one"
            )
    model_counts = {name: len(modules) for name, modules in models.items()}
    if len(set(model_counts.values())) > 1:
        raise UserError(
            f"`models` has the list lengths {model_counts}; expected equal lengths, because models "
            "are paired by seed"
        )
    all_modules = [module for modules in models.values() for module in modules]
    if len(set(all_modules)) < len(all_modules):
        raise UserError(
            "`models` holds one module object more than once; expected a separate object for each "
            "checkpoint. `load_state_dict` overwrites a module's weights, so construct one for each"
        )


def _check_metric(metric: str | Metric, higher_is_better: bool | None) -> None:
    """Raise `UserError` for an unknown name, or a missing or contradictory direction."""
    names = [*METRICS, *BUILT_IN_METRICS]
    if not callable(metric) and metric not in names:
        raise make_unknown_name_error("metric", metric, names)
    name = "accuracy" if metric in BUILT_IN_METRICS else str(metric)
    resolve_metric("function" if callable(metric) else name, higher_is_better, pd.Series([0]))


def _load_batches(data: Iterable[Any]) -> Iterable[Any]:
    """Copy the batches of a loader to a list, since it may shuffle or augment on each iteration."""
    if isinstance(data, list | tuple | Tensor | Mapping) or not isinstance(data, Iterable):
        return data  # `read_batches` rejects all but a sequence of batches
    batches = []
    byte_count = 0
    for batch in data:
        batches.append(clone_tensors(batch))  # a loader may reuse its tensors
        byte_count += sum(tensor.nbytes for tensor in find_tensors(batch))
        if byte_count > MAX_LOADED_BYTES:
            raise UserError(
                f"`data` has over {MAX_LOADED_BYTES / 2**30:g} GiB, and is held in memory; pass a "
                "subset, or `list(data)` if it fits"
            )
    return batches


def _list_suite(inputs: Any, has_logits: bool) -> list[str]:
    """List the default distortions for a model that takes the batch `inputs`."""
    tensors = find_tensors(inputs)
    is_image = len(tensors) == 1 and tensors[0].dim() == 4 and tensors[0].is_floating_point()
    image_names = [name for name in IMAGE_SUITE if is_image and (has_logits or name != "pgd")]
    return [*LAYER_SUITE, *image_names]


def _select_converged_models(
    models: Mapping[str, Sequence[nn.Module]],
) -> dict[ModelKey, nn.Module]:
    """Return the models that did not diverge, seed by seed. Raise if a name has none."""
    converged_models = {
        (name, index): model
        for index, paired_models in enumerate(zip(*models.values(), strict=True))
        for name, model in zip(models, paired_models, strict=True)
        if all(parameter.isfinite().all() for parameter in model.parameters())
    }
    for name in models:
        if all(key[0] != name for key in converged_models):
            raise UserError(
                f"`models[{name!r}]`: every model has parameters that are not finite; expected at "
                "least one whose training did not diverge"
            )
    return converged_models


@contextmanager
def _name_model_in_errors(key: ModelKey) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"`models[{key[0]!r}][{key[1]}]`: {error}") from error


@contextmanager
def _reserve_partial_scores(output_directory: Path) -> Iterator[Path]:
    """Yield an unused path for the scores so far. The file is removed unless the block raises."""
    candidates = (output_directory / f"partial-scores-{index}.csv" for index in count(1))
    path = next(candidate for candidate in candidates if not candidate.exists())
    try:
        yield path
    except BaseException as error:
        if path.exists():
            error.add_note(f"The scores of the finished models are in {path}")
        raise
    path.unlink()


def _save_partial_scores(path: Path, tables: Mapping[ModelKey, pd.DataFrame]) -> None:
    """Write all `tables` as one, with the columns `result` and `seed` added."""
    labeled = [table.assign(result=name, seed=index) for (name, index), table in tables.items()]
    write_text(path, pd.concat(labeled).to_csv(index=False))


def _join_seeds(
    tables: Mapping[ModelKey, pd.DataFrame], name: str, seed_count: int
) -> pd.DataFrame:
    """Concatenate the tables of `name`. A diverged seed gets another's rows, with NaN scores."""
    key_rows = next(table for key, table in tables.items() if key[0] == name)[list(KEY_COLUMNS)]
    parts = [tables.get((name, index), key_rows).assign(seed=index) for index in range(seed_count)]
    return pd.concat(parts, ignore_index=True)


def _describe_setup(
    plans: Mapping[ModelKey, _ModelPlan],
    batches: Sequence[Batch],
    input_levels: DistortionLevels,
    options: Mapping[str, Any],
    omitted_distortions: list[str],
) -> SuiteSetup:
    """Collect what the report states about the call, from each name's first plan."""
    first_plans: dict[str, _ModelPlan] = {}
    for (name, _), plan in plans.items():
        first_plans.setdefault(str(name), plan)
    levels: dict[tuple[str, str], Sequence[float]] = {}
    group_sites: dict[str, dict[str, list[str]]] = {}
    defence_sites: dict[str, dict[str, list[str]]] = {}
    for name, plan in first_plans.items():
        for target in [*plan.targets, Target(INPUT_SITE, [], input_levels)]:
            levels |= {(target.name, key.name): value for key, value in target.distortions.items()}
            site_names = [site.name for site in target.sites]
            if site_names not in ([], [target.name]):
                group_sites.setdefault(target.name, {})[name] = site_names
        for site, defence in find_defences(plan.model, plan.defences).items():
            label = defence if isinstance(defence, str) else getattr(defence, "__name__", "custom")
            defence_sites.setdefault(label, {}).setdefault(name, []).append(site.name)
    shapes = {
        tuple(batch.inputs.shape[1:]) if isinstance(batch.inputs, Tensor) else None
        for batch in batches
    }
    return SuiteSetup(
        example_count=sum(count_examples(*batch) for batch in batches),
        example_shape=shapes.pop() if len(shapes) == 1 else None,
        levels=levels,
        group_sites=group_sites,
        defence_sites=defence_sites,
        fill=options.get("fill", "zero"),
        omitted_distortions=omitted_distortions,
    )
