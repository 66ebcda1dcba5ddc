"""Drawing transition probabilities from their Dirichlet posterior."""

import math

from beliefkit.framework.arrays import Floats
from beliefkit.framework.kernels import kernel
from beliefkit.framework.sampling import Streams, uniform
from beliefkit.learners.continuing.setting import Counts


@kernel(_nrt=False)
def draw_rows(moves: Counts, prior: float, random: Streams, stream: int, rows: Floats) -> None:
    """Fill `rows` [pair, next state], each from Dirichlet(prior + its moves)."""
    pairs, states = moves.shape
    for pair in range(pairs):
        total = 0.0
        for state in range(states):
            shape = prior + moves[pair, state]
            if shape < 1:
                rows[pair, state] = _small_gamma(prior, random, stream)
            else:
                rows[pair, state] = _large_gamma(shape, random, stream)
            total += rows[pair, state]
        if total < 1e-280:  # all underflowed; so slight a prior puts everything on one state
            rows[pair, int(uniform(random, stream) * states)] = total = 1.0
        scale = 1 / total
        for state in range(states):
            rows[pair, state] *= scale


@kernel(_nrt=False, forceinline=True)
def _small_gamma(shape: float, random: Streams, stream: int) -> float:
    """Ahrens and Dieter (1974), algorithm GS."""
    reach, power = 1 + shape / math.e, 1 / shape
    while True:
        place, chance = reach * uniform(random, stream), uniform(random, stream)
        if place <= 1:
            # The default prior's power is whole, and multiplying is several times quicker.
            value = place**10 if power == 10 else math.exp(math.log(place) * power)
            if chance <= 1 - value or chance <= math.exp(-value):
                return value
        else:
            value = -math.log((reach - place) / shape)
            if chance < value ** (shape - 1):
                return value


@kernel(_nrt=False, forceinline=True)
def _large_gamma(shape: float, random: Streams, stream: int) -> float:
    """Marsaglia and Tsang (2000), on a normal draw by the polar method."""
    centre = shape - 1 / 3
    while True:
        x, y = 2 * uniform(random, stream) - 1, 2 * uniform(random, stream) - 1
        radius = x * x + y * y
        if not 0 < radius < 1:
            continue
        stretch = -2 * math.log(radius) / radius
        square, root = x * x * stretch, 1 + x * math.sqrt(stretch / (9 * centre))
        cube, chance = root * root * root, uniform(random, stream)
        if cube > 0 and (
            chance < 1 - 0.0331 * square * square
            or math.log(chance) < square / 2 + centre * (1 - cube + math.log(cube))
        ):
            return centre * cube
