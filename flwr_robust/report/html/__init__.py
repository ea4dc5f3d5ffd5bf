"""Self-contained HTML reports of a verdict, a run or a sweep."""

from flwr_robust.report.html.pages import verdict_page, write_page, write_report

__all__ = ["verdict_page", "write_page", "write_report"]
