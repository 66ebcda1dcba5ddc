"""Declare, solve, learn and property-test MDPs and POMDPs."""

from beliefkit.framework.errors import ApproximationWarning as ApproximationWarning
from beliefkit.framework.errors import ImpossibleObservation as ImpossibleObservation
from beliefkit.framework.errors import ModelError as ModelError
from beliefkit.framework.files.reading import read as read
from beliefkit.framework.files.writing import write as write
from beliefkit.framework.labels import END as END
from beliefkit.framework.tabular import TabularMDP as TabularMDP
from beliefkit.framework.tabular import TabularPOMDP as TabularPOMDP
from beliefkit.solvers.problem import AtMost as AtMost
from beliefkit.solvers.solution import Solution as Solution
from beliefkit.solvers.solve import solve as solve
