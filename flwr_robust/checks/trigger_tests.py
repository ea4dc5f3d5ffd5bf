"""The server's tests of candidate triggers. docs/method.md gives their reasons."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from flwr_robust.schema import Array
from flwr_robust.stats.holders import Counts, Foreignness, concentration, foreignness
from flwr_robust.tuning import (
    CANDIDATES,
    FOREIGN,
    HOLDER,
    MOST_BACKGROUND,
    MOST_FRINGE,
    MOST_STRAYS,
    NEARLY,
    NOISE,
    UNLIKELY,
)

BACKGROUND = 0.002
"""The least share of honest records that are taken to hold any pattern by chance."""
RARE = 0.01
"""The share of honest records that `reach` allows to hold a trigger's value, or its word's hash."""
AUDIBLE = 8 * NOISE
"""A signal of fewer records may drown in the search's noise."""
TRIED = np.rint(AUDIBLE * 1.5 ** np.arange(1, 12) / 10) * 10
"""The numbers of planted records that `reach` tries."""


class Decision(NamedTuple):
    """Which candidates' holders are set aside, and each one's `background` rate at honest sites.

    Of those that are `found`, some are `relabelled`, and some of those `sure` enough to remove a
    site. A `doubtful` one may as well be a style, and is left to a person.
    """

    found: Array
    relabelled: Array
    sure: Array
    doubtful: Array
    background: Array
    foreign: Array
    """The share of the holders that look like other classes."""


@dataclass(frozen=True)
class Tests:
    """The tests of directions, of a table's values, or else of words."""

    directions: bool
    words: bool
    classes: int

    @property
    def values(self) -> bool:
        return not self.directions and not self.words

    def decide(self, counts: Counts, records: Array, rate: float) -> Decision:
        """The counts have a row for each site, and a column for each candidate."""
        looks, level = foreignness(counts, records), rate / CANDIDATES
        fits = map(partial(_gathering, level=level), counts.holders.T, counts.sizes.T)
        ratios, rates, background = np.array([*fits]).reshape(-1, 3).T
        gathered, alone = background <= MOST_BACKGROUND, background <= MOST_BACKGROUND / 5
        likelier = looks.misplaced > 0.5
        # Directions are chosen so that other classes lack them, so a sure one need not be gathered.
        scattered = self.directions & (looks.tail(FOREIGN + 0.1) < level) & likelier
        pure = (looks.purity < level) & self._few_strays(counts, records)

        relabelled = (gathered | scattered) & pure & self._foreign(looks, level, alone)
        apart = self.directions & gathered & _stand_apart(looks.pooled)
        # Rare styles stand apart too, but ordinary sites have some, and they are thinly spread.
        marked = apart & alone & (ratios > looks.pooled.holders / 2)
        hinted = self.seem_foreign(looks) | looks.blind & (looks.misplaced > UNLIKELY)
        # If the holders' sites have most of the class anyway, the pattern singles out no site.
        rest = counts.sizes - counts.holders
        minority = gathered | (2 * (rest * (counts.holders > 0)).sum(axis=0) < rest.sum(axis=0))
        return Decision(
            found=relabelled | marked,
            relabelled=relabelled,
            sure=relabelled & (looks.tail(FOREIGN) < rate) & likelier & minority,
            doubtful=gathered & pure & hinted | apart,
            background=np.maximum(rates, BACKGROUND),
            foreign=looks.pooled.foreign_holders / np.maximum(looks.pooled.holders, 1),
        )

    def reach(self, counts: Counts, records: Array, rate: float) -> int | None:
        """Return how many records with a plain trigger would pass these tests nine times in ten.

        The tests are rerun on counts with such records added at a fifth of the sites. To be
        cautious, the classifier is the candidates' lower quartile, and the share of the records
        that look foreign is at its tenth percentile.

        The search must find them first. It measures from the mean of their class, which they drag
        along, so n records in a class of m others give it the signal of n m / (n + m).
        """
        looks = foreignness(counts, records)
        poor = np.argsort(looks.other - looks.own)[len(looks.own) // 4]
        own, other, sizes = looks.own[poor], looks.other[poor], counts.sizes[:, [poor]]
        others = (records[:, None] - sizes).clip(0)
        attacking = np.zeros(len(records))
        sites = np.argsort(records, kind="stable")[min(2, len(records) - 1) :: 5]
        attacking[sites] = records[sites].clip(1)

        usual = 0 if self.directions else RARE
        honest, planted = (
            _dealt(usual * sizes),
            _dealt(np.outer(attacking, TRIED) / attacking.sum()),
        )
        unlucky = (other - 1.28 * np.sqrt(other * (1 - other) / TRIED)).clip(0)
        imagined = np.broadcast_arrays(
            sizes + planted,
            honest + planted,
            own * honest + unlucky * planted,
            _dealt(usual * others),
            own * (sizes - honest),
            other * others,
            planted,
        )
        found = self.decide(Counts(*imagined), records[:, None] + planted, rate).found
        typical = np.median(counts.sizes.sum(axis=0))
        signal = TRIED * typical / (TRIED + typical)
        enough = TRIED[found & (signal >= AUDIBLE) & (attacking.sum() >= TRIED)]
        return int(enough[0]) if enough.size else None

    def seem_foreign(self, looks: Foreignness) -> Array:
        """Words must lie further: without a class's telling word, its texts look half foreign."""
        least = (1 + FOREIGN) / 2 if self.words else FOREIGN
        return np.asarray((looks.position > least) & (looks.misplaced > 0.25))

    def _foreign(self, looks: Foreignness, level: float, alone: Array) -> Array:
        """Return which candidates' holders belong to other classes.

        A trigger that is stamped on any record has 1 / K of its holders in its own class, which is
        at most half. To tell that from a hard subgroup, the holders' sites must stand `alone`, and
        a direction or a word needs a sharp classifier too.
        """
        clear = (looks.other - looks.own > UNLIKELY) | self.values & (looks.misplaced > 0.25)
        partly = alone & clear & (looks.position > FOREIGN * (self.classes - 1) / self.classes)
        seen = (self.seem_foreign(looks) | partly) & (looks.tail(0) < level)
        # The classifier is poor for a rare class, or one that is mostly holders. Use Bayes's rule.
        rare = (not self.directions) & (looks.position >= 0)
        swamped = looks.pooled.holders > looks.pooled.sizes / 2
        return np.asarray(seen | (looks.misplaced > UNLIKELY) & (rare | swamped))

    def _few_strays(self, counts: Counts, records: Array) -> Array:
        """A trait of a whole site is as common in its other classes, however small those are."""
        others = records.reshape(len(records), -1) - counts.sizes
        as_common = (others * counts.holders / np.maximum(counts.sizes, 1)).sum(axis=0)
        most = 0.5 if self.words else MOST_STRAYS  # words share their hashes
        limit = np.minimum(most * counts.holders.sum(axis=0), 0.5 * as_common)
        return np.asarray(self.directions | (counts.strays.sum(axis=0) < limit))


def _gathering(holders: Array, sizes: Array, level: float) -> tuple[float, float, float]:
    """Return `concentration`, and the share of the holders that the ordinary sites' rate explains.

    Where attackers' own rates differ widely, the first fit takes one of them for ordinary.
    """
    for start in (1, 0):
        ratio, rate = concentration(holders, sizes, start)
        explained = rate * sizes.sum() / max(holders.sum(), 1)
        if np.exp(-ratio) < level and explained <= MOST_BACKGROUND:
            return ratio, rate, explained
    return 0, 0, 1


def _stand_apart(pooled: Counts) -> Array:
    """A style shades into its class, so that many nearly hold it. A stamped mark does not."""
    by_chance = math.erfc(NEARLY * HOLDER / math.sqrt(2)) * pooled.sizes
    return np.asarray(pooled.fringe - by_chance < MOST_FRINGE * pooled.holders)


def _dealt(shares: Array) -> Array:
    """Round each site's share of some records, so that they still add up."""
    return np.asarray(np.diff(np.rint(np.cumsum(shares, axis=0)), axis=0, prepend=0))
