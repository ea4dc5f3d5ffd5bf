"""Results as people read them: terminal tables, CSV files and figures."""
