"""Reports on batches. The files and templates of the `batch` command are here too, and private."""

from ._report import Report, render_report, write_report

__all__ = ["Report", "render_report", "write_report"]
