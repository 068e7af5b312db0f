from ._report import Report, render_report, write_report

__all__ = ["Report", "render_report", "write_report"]
