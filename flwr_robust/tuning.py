"""The numbers of `linear` that trade one aim against another. docs/method.md says where.

They were set on the development half of the scoreboard, and are the same for all data.
"""

# What leaves a node

NOISE = 5.0
"""The noise in each entry of a total, in typical coordinates of one record."""
SCORE_NOISE = 3.0
"""The noise in each of a narrow table's scores, in what one record can change."""
LONGEST_RECORD = 1.3
"""A record's features are shortened to this many times their typical length."""

# The classifier

RIDGE = 0.05
"""Added to the covariance's eigenvalues, as a share of their mean."""
NOISE_FLOOR = 0.5
"""Also added to them, as a share of the largest eigenvalue that noise alone would give."""
BALANCED_FROM = 50
"""A site's largest class counts as its second largest does, or as this many records."""
WORD_PRIOR = 3.0
"""How often an average class is taken to hold each word before any is counted."""

# How honest sites differ

LEAST_SPREAD = 0.02
SPREAD_PER_SHIFT = 0.25
"""The prior for the spread between sites, in shares of wrong labels, is the root sum of squares
of `LEAST_SPREAD` and this times the typical site's shift."""
PRIOR_SITES = 3
"""That prior weighs as much as this many sites."""
MOST_FREEDOM = 30
"""Real sites have heavy tails, so no t distribution has more degrees of freedom than this."""
CALM = 2.5
"""Sites within this many deviations are learnt from."""

# Wrong labels

LEAST_EFFECT = 0.1
"""No smaller share of wrong labels removes a site."""
RELATIVE_TOLERANCE = 3.0
"""That share grows by this times the square of a site's shift, where its classes are compared."""
ABSOLUTE_TOLERANCE = 2.5
"""It grows by this times the shift itself, where the classifier's word is taken."""
HARDNESS = 1.3
"""What the classifier lacks of its usual sureness at a site counts as this much shift."""
SURE = 0.9
"""The chance from which the classifier is sure of a record's class."""
RENAMED = 0.7
"""The share of a site's slope that must be lost before a renaming of its classes is tested."""
CLEANABLE = 0.6
"""How much of a wrong label must show, from 0 to 1, for single records to be told apart."""
SUSPECT = 0.1
"""A record is set aside from this chance of a wrong label, as poison harms more than loss does."""

# Triggers

WHITENED = 96
"""How many of the texture's largest directions are whitened."""
DIRECTIONS = 8
"""How many directions the search follows in each class, with both signs."""
SWOLLEN = 1.5
"""A class of this many times the median one's size may consist mostly of a trigger's holders."""
PURSUIT = 1.5, 3.5
"""A record pulls on a direction from the first of these deviations, and fully from the second."""
HOLDER = 4.0
"""A record holds a pattern from this many deviations along it."""
NEARLY = 0.7
"""From this share of that, a record is kept from the classifier, and dropped with the holders."""
CANDIDATES = 24
"""How many patterns are tested."""
TOWARDS = 0.7
"""A record is foreign to its class from this share of the way to another's mean."""
FOREIGN = 0.5
"""How like other classes a trigger's holders must look, from their own class (0) to those (1)."""
UNLIKELY = 0.85
"""Or else, the chance that they belong to other classes must be this high."""
MOST_BACKGROUND = 0.25
"""The share of a trigger's holders that the rate at ordinary sites may account for."""
MOST_STRAYS = 0.2
"""How many records of other classes may hold a trigger, as a share of its holders."""
MOST_FRINGE = 0.5
"""How many records may nearly hold a mark whose labels look right, as a share of its holders."""
OUTSIDE = 0.5
"""A feature is a token's own if its holders lie this many deviations outside all classes."""
BINS = 32
"""A token is one of this many bins to a unit of a column's asinh."""
