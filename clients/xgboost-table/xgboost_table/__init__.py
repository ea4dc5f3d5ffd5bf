"""XGBoost on a table, with no PyTorch."""
