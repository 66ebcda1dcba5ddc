"""Declare, solve, learn and property-test MDPs and POMDPs."""

from beliefkit.framework.declaring.distributions import Bernoulli as Bernoulli
from beliefkit.framework.declaring.distributions import Binomial as Binomial
from beliefkit.framework.declaring.distributions import Categorical as Categorical
from beliefkit.framework.declaring.distributions import Distribution as Distribution
from beliefkit.framework.declaring.distributions import Geometric as Geometric
from beliefkit.framework.declaring.distributions import Outcome as Outcome
from beliefkit.framework.declaring.distributions import Poisson as Poisson
from beliefkit.framework.declaring.distributions import Uniform as Uniform
from beliefkit.framework.declaring.distributions import independent as independent
from beliefkit.framework.declaring.model import MDP as MDP
from beliefkit.framework.declaring.model import POMDP as POMDP
from beliefkit.framework.declaring.model import Probability as Probability
from beliefkit.framework.errors import ApproximationWarning as ApproximationWarning
from beliefkit.framework.errors import ImpossibleObservation as ImpossibleObservation
from beliefkit.framework.errors import ModelError as ModelError
from beliefkit.framework.family import Family as Family
from beliefkit.framework.files.reading import read as read
from beliefkit.framework.files.writing import write as write
from beliefkit.framework.labels import END as END
from beliefkit.framework.tabular import TabularMDP as TabularMDP
from beliefkit.framework.tabular import TabularPOMDP as TabularPOMDP
from beliefkit.solvers.problem import AtMost as AtMost
from beliefkit.solvers.solution import Solution as Solution
from beliefkit.solvers.solve import solve as solve
