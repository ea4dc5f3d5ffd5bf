"""The messages of the `linear` method."""
