"""The folder of a fit's report, which is checked before the fit and written after it."""

from __future__ import annotations

import logging
from pathlib import Path

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.files import check_folder, check_outside, make_way, new_folder
from nbmlm_fairseq.fit.finish import Fitted

log = logging.getLogger(__name__)

_REPORT_MARKER = "report.html"


def save_report(fitted: Fitted, report: Path, overwrite: bool) -> None:
    from nbmlm_fairseq.reports.fit_report import write_report  # imports matplotlib

    log.info("Writing the report")
    make_way(report, overwrite, _REPORT_MARKER)
    with new_folder(report, overwrite, _REPORT_MARKER) as folder:
        write_report(fitted, folder)


def check_report_folder(report: Path, sources: list[str], model_folders: list[Path], overwrite: bool) -> None:
    for folder in model_folders:
        if report.resolve().is_relative_to(folder.resolve()) or folder.resolve().is_relative_to(report.resolve()):
            raise NbmlmError(
                f"--report {report} and {folder} must be apart, as the report holds texts that do not belong in a "
                "model. Choose another folder."
            )
    check_folder(report, overwrite, _REPORT_MARKER)
    check_outside(sources, report)
