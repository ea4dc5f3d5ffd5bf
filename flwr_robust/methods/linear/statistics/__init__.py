"""The mathematics of the `linear` method, which docs/method.md explains. Start at `panel`."""
