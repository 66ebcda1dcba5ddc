"""Property tests for solvers, belief updates, strategies and models."""

from beliefkit.testing.model_check import Finding as Finding
from beliefkit.testing.model_check import check_model as check_model
from beliefkit.testing.model_check import findings as findings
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
from beliefkit.testing.solver_check import check_solver as check_solver
from beliefkit.testing.strategies import beliefs as beliefs
from beliefkit.testing.strategies import families as families
from beliefkit.testing.strategies import mdps as mdps
from beliefkit.testing.strategies import policies as policies
from beliefkit.testing.strategies import pomdps as pomdps
from beliefkit.testing.strategy_check import check_strategy as check_strategy
from beliefkit.testing.update_check import check_belief_update as check_belief_update
