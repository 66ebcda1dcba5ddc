"""Property tests for solvers, belief updates, strategies and models."""

from beliefkit.testing.oracles.hidden import bayes as bayes
from beliefkit.testing.oracles.histories import History as History
from beliefkit.testing.oracles.histories import entropy as entropy
from beliefkit.testing.oracles.histories import histories as histories
from beliefkit.testing.oracles.histories import information_gain as information_gain
from beliefkit.testing.oracles.histories import posterior as posterior
from beliefkit.testing.oracles.observed import state_values as state_values
from beliefkit.testing.oracles.values import optimal_bounds as optimal_bounds
from beliefkit.testing.oracles.values import optimal_value as optimal_value
from beliefkit.testing.oracles.values import policy_value as policy_value
from beliefkit.testing.strategies import beliefs as beliefs
from beliefkit.testing.strategies import families as families
from beliefkit.testing.strategies import mdps as mdps
from beliefkit.testing.strategies import policies as policies
from beliefkit.testing.strategies import pomdps as pomdps
