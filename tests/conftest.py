import os

from hypothesis import settings

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
settings.load_profile("seeded")
