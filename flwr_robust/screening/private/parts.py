"""How a private reply divides the norm of at most 1 that each sample adds to it."""

COUNT_PART, FEATURE_PART = 0.28, 0.96
TOTAL_PART, CLASS_PART = 0.8, 0.6
