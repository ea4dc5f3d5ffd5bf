"""The errors this package raises on purpose. Each message names a cause and a remedy."""


class FlwrRobustError(Exception):
    """Base class of every expected error."""


class SettingsError(FlwrRobustError, ValueError):
    """An option, or a combination of options, cannot work."""


class DataError(FlwrRobustError, ValueError):
    """Data, a file or a message cannot be used."""


class ScreeningError(FlwrRobustError, RuntimeError):
    """The federation cannot be screened, or cannot be trained after screening."""
