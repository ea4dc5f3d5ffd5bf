"""A Hugging Face text classifier."""
