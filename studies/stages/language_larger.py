"""Run the `larger_language` sizes named on the command line (default: all), without DVC."""

import sys
from pathlib import Path

from actstress.support.devices import select_device
from actstress.support.errors import UserError, handle_command_errors, make_unknown_name_error
from actstress.support.paths import REPORT_DIRECTORY
from actstress.support.schema import read_params_file, validate_value
from studies.language.params import LanguageParams
from studies.language.report import write_language_report
from studies.language.run import plan_language, run_language_study
from studies.records import record_scores

PARAMS_KEY = "larger_language"

with handle_command_errors():
    section = read_params_file(Path("params.yaml")).get(PARAMS_KEY, {})
    params_by_size = validate_value(dict[str, LanguageParams], section, PARAMS_KEY)
    device = select_device()
    requested_names = sys.argv[1:]
    for name in requested_names:
        if name not in params_by_size:
            raise make_unknown_name_error("size", name, params_by_size)
    if device.type == "cpu":
        raise UserError(
            f"{PARAMS_KEY} needs a GPU, but the device is {device}; "
            "without one, use `make language`"
        )
    for name in requested_names or params_by_size:
        params = params_by_size[name]
        plan = plan_language(params)
        work_directory = Path("data") / PARAMS_KEY / name
        score_directory = work_directory / "scores"
        report_directory = REPORT_DIRECTORY / PARAMS_KEY / name
        with record_scores(score_directory, plan) as staging_directory:
            run_language_study(plan, work_directory, staging_directory, device)
        print(write_language_report(params, score_directory, report_directory).text)
        print(f"Report: {report_directory / 'README.md'}")
