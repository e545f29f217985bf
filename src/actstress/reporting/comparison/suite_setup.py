"""Describe what `compare_models` ran, which its score tables do not record."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from actstress.reporting.formatting import MISSING_TEXT, format_level, format_list
from actstress.reporting.names import capitalize_label, get_distortion_label

MAX_LISTED_SITES = 4


@dataclass(frozen=True)
class SuiteSetup:
    """The data, sites and levels of a call of `compare_models`.

    Attributes:
        example_count: The number of examples in the data.
        example_shape: The shape of one input, or None unless all are tensors of one shape.
        levels: The requested levels, by site and distortion name.
        group_sites: By site group and result, the site names in that result's first model.
        defence_sites: By defence name and result, the defended site names in that model.
        fill: The argument `fill` of `stress`.
        omitted_distortions: The names of the default distortions that do not apply.
    """

    example_count: int
    example_shape: tuple[int, ...] | None
    levels: Mapping[tuple[str, str], Sequence[float]]
    group_sites: Mapping[str, Mapping[str, list[str]]]
    defence_sites: Mapping[str, Mapping[str, list[str]]]
    fill: str
    omitted_distortions: list[str]

    def describe(self) -> str:
        """State the data's size, the defences and the omitted distortions, in plain text."""
        shape = f" of {' × '.join(map(str, self.example_shape))}" if self.example_shape else ""
        shape += " values" if shape else ""
        sentences = [f"Every model is scored on the same {self.example_count:,} examples{shape}."]
        if self.defence_sites:
            names = format_list(list(self.defence_sites))
            sentences.append(f"All scores, the clean ones too, are with these defences: {names}.")
        else:
            sentences.append("No defence is applied.")
        if self.fill != "zero":
            sentences.append(f"Masks use the fill “{self.fill}”.")
        if self.omitted_distortions:
            labels = format_list([get_distortion_label(name) for name in self.omitted_distortions])
            sentences.append(
                f"The suite omits what does not apply to this data or metric: {labels}."
            )
        return " ".join(sentences)

    def build_tables(self, seed_means: pd.DataFrame) -> dict[str, pd.DataFrame]:
        """Tabulate the `conditions` and, if there are groups or defences, their `sites`.

        A level counts as omitted unless every `result` in `seed_means` has it.
        """
        result_counts = seed_means.groupby(["site", "distortion", "level"])["result"].nunique()
        shared_keys = set(result_counts.index[result_counts == seed_means["result"].nunique()])
        rows = []
        for (site, name), levels in self.levels.items():
            scored = [level for level in levels if level and (site, name, level) in shared_keys]
            omitted = [level for level in levels if level and level not in scored]
            label = capitalize_label(get_distortion_label(name))
            rows.append((site, label, _format_levels(scored), _format_levels(omitted)))
        conditions = pd.DataFrame(rows, columns=["Site", "Distortion", "Levels", "Omitted levels"])
        if (conditions["Omitted levels"] == MISSING_TEXT).all():
            conditions = conditions.drop(columns="Omitted levels")
        defence_sites = {f"defence {name}": sites for name, sites in self.defence_sites.items()}
        site_rows = [
            (group, result, _format_site_names(names))
            for group, names_by_result in {**self.group_sites, **defence_sites}.items()
            for result, names in _merge_equal_results(names_by_result).items()
        ]
        if not site_rows:
            return {"conditions": conditions}
        sites = pd.DataFrame(site_rows, columns=["Site", "Result", "Modules or weights"])
        if sites["Result"].nunique() == 1:
            sites = sites.drop(columns="Result")
        return {"conditions": conditions, "sites": sites}


def _merge_equal_results(names_by_result: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Join the keys of `names_by_result` that have the same site names."""
    results_by_names: dict[tuple[str, ...], list[str]] = {}
    for result, names in names_by_result.items():
        results_by_names.setdefault(tuple(names), []).append(result)
    return {", ".join(results): list(names) for names, results in results_by_names.items()}


def _format_levels(levels: Iterable[float]) -> str:
    return ", ".join(map(format_level, levels)) or MISSING_TEXT


def _format_site_names(names: list[str]) -> str:
    if len(names) <= MAX_LISTED_SITES:
        return ", ".join(names)
    return f"{len(names)} sites, from {names[0]} to {names[-1]}"
