"""The mathematics of the `linear` method, which docs/method.md explains.

cells        the clients' per-class feature means, as one table
reference    class means and a whitening, fitted to the clients that look ordinary
splits       the directions along which one class falls apart
projections  every cell, measured against a reference that its client had no part in
calibration  from measurements to z-scores, by the spread among the clients themselves
labelling    two tests for wrong labels
patterns     two tests for triggers and other foreign data
panel        refitting until the suspects settle, and judging others against the result
reasons      findings in words
"""
