"""From a question to its report."""

from collections.abc import Sequence
from pathlib import Path

from hvbench import units
from hvbench.analysis.prediction import CannotPredict
from hvbench.analysis.studies.forecast.forecast import Forecast, Question, forecast
from hvbench.analysis.studies.forecast.pool import BatchMissing, NotOneJob
from hvbench.errors import UserError
from hvbench.reports.forecast.json import forecast_json
from hvbench.reports.forecast.loading import Sources
from hvbench.reports.forecast.outline import forecast_outline
from hvbench.reports.forecast.wording import why_not_together
from hvbench.reports.publish import Published, write_report
from hvbench.reports.report_files import ReportFolder
from hvbench.reports.wording.prediction import why_not
from hvbench.rundir.records import is_record, records_of


def checked_folder(path: Path, inputs: Sequence[Path], force: bool) -> ReportFolder:
    """The folder for the report. What is in the way is refused before the work starts."""
    if path.exists() and not path.is_dir():
        raise UserError(f"-o {path} is not a folder. The report has a page, its Markdown, its JSON and the plots.")
    if not path.parent.is_dir():
        raise UserError(f"Cannot write {path}: No such file or directory. Make {path.parent} first.")
    if records_of(path) or is_record(path.resolve()):
        raise UserError(f"-o {path} is a run or a sweep, which has a report of its own. Choose another folder.")
    folder = ReportFolder(path, force=force, inputs=tuple(inputs), strict=True)
    folder.check()
    return folder


def answered(sources: Sources, question: Question) -> Forecast:
    if question.what_if.removes_causes and not sources.run:
        raise UserError("--without and --no-straggler need a single run whose steps are split into phases.")
    try:
        return forecast(sources.points, question, sources.run)
    except (NotOneJob, BatchMissing) as error:
        raise UserError(why_not_together(error)) from None
    except CannotPredict as error:
        raise UserError(why_not(error, question.what_if, units.listed(sources.paths, most=3))) from None


def publish_forecast(result: Forecast, sources: Sources, folder: ReportFolder | None) -> Published:
    """The report, which is written only if it has a folder."""
    document = forecast_json(result, sources.notes)
    outline = forecast_outline(result, sources.paths, sources.notes)
    if folder is None:
        return Published(document, outline, files=[])
    # Matplotlib takes a second to load.
    from hvbench.reports.forecast.plots import forecast_plots

    return write_report(folder, document, outline, forecast_plots(result))
