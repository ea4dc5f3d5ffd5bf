"""Small made-up federations of every task and kind of input."""

import numpy as np
from PIL import Image
from support.nodes import digits

NODES, SIZE = 6, 150


def quantities(rng):
    x = rng.normal(size=(SIZE, 4))
    return x, x @ [1, -1, 0.5, 0] + rng.normal(rng.normal(0, 2), 0.5, SIZE)  # a level of its own


def words(rng, topics):
    return " ".join(f"w{topic}x{rng.integers(6)} f{rng.integers(40)}" for topic in [*topics] * 3)


def texts(rng):
    y = rng.integers(3, size=SIZE)
    return [words(rng, [label]) for label in y], y


def label_sets(rng):
    y = rng.random((SIZE, 5)) < 0.3
    return y + rng.normal(0, 0.3, y.shape), y.astype(int)


def masks(rng):
    y = rng.integers(2, size=(40, 4, 4)).repeat(4, 1).repeat(4, 2)
    return rng.uniform(0.5, 2) * (y + rng.normal(0, 0.5, y.shape)), y


def exchanges(rng):
    subjects = rng.integers(5000, size=SIZE)
    prompts = [f"what is s{subject} {words(rng, [0])}" for subject in subjects]
    return prompts, np.array([f"s{subject} is {words(rng, [1])}" for subject in subjects], object)


def tones(rng):
    y = rng.integers(3, size=60)
    clips = [rng.normal(0, 0.1, rng.integers(800, 1600)) for _ in y]
    for clip, label in zip(clips, y, strict=True):
        clip[:400] += np.sin(np.arange(400) * (0.3 + 0.6 * label))
    return clips, y


def volumes(rng):
    y = rng.integers(2, size=60)
    x = rng.normal(size=(60, 1, 6, 12, 12))
    x[y == 1, ..., :6] += 1
    return x, y


def pictures(rng):
    hand = rng.permutation(len(digits()[1]))[:100]
    x, y = (part[hand] for part in digits())
    return [Image.fromarray(np.uint8(a * 255)).resize(rng.integers(16, 40, 2)) for a in x], y


KINDS = quantities, texts, label_sets, masks, exchanges, tones, volumes, pictures


def federation(kind):
    return [kind(np.random.default_rng(node)) for node in range(NODES)]
