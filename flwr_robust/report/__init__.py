"""Self-contained HTML pages: of a verdict, a run or a sweep, and a notice for one site."""

from flwr_robust.report.pages import verdict_page, write_notice, write_page, write_report

__all__ = ["verdict_page", "write_notice", "write_page", "write_report"]
