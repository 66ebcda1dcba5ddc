"""The candidates' optimal policies, and what each earns when each candidate is true."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, starts
from beliefkit.framework.kernels import in_parallel, kernel
from beliefkit.framework.policies.states import StatePolicy
from beliefkit.framework.policies.vectors import GraphPolicy
from beliefkit.learners.episodic.environment import Environment
from beliefkit.learners.episodic.evidence import START, Evidence, evidence_of, layers, move_row
from beliefkit.learners.episodic.solutions import solutions_of
from beliefkit.learners.task import Task
from beliefkit.solvers.solution import Solution


class Controllers(NamedTuple):
    """Policies as machines: in a node, a signal decides the next situation and the next node.

    A controller begins in its first node. Edges lead to later nodes, and its last node is the end.
    """

    first_node: Indices  # [controller + 1]
    situation: Indices  # [node, signal]
    successor: Indices  # [node, signal]


@dataclass(frozen=True, eq=False, repr=False)
class PolicyTable:
    """Policy k is candidate k's optimal policy. Policies that are the same share a controller."""

    evidence: Evidence
    controllers: Controllers
    controller: Indices  # [policy]
    values: Floats  # [policy, candidate]

    @cached_property
    def best(self) -> Floats:
        """[candidate]: the diagonal of `values`, but never below the rest by a rounding error."""
        return np.asarray(self.values.max(axis=0))

    @cached_property
    def regret(self) -> Floats:
        """[policy, candidate]: exactly 0 for a policy that ties with the best."""
        shortfall = self.best - self.values
        return np.where(shortfall > 4 * np.spacing(np.abs(self.best)), shortfall, 0.0)

    def play(self, controller: Indices, environment: Environment) -> Indices:
        """One episode of each run, as outcomes [run, step]."""
        node = self.controllers.first_node[controller]
        outcomes = [environment.start()]
        for _ in self.evidence.first_situation:
            edge = node, self.evidence.signal[outcomes[-1]]
            outcomes.append(environment.step(self.controllers.situation[edge]))
            node = self.controllers.successor[edge]
        return np.stack(outcomes, axis=1)


def policy_table(task: Task) -> PolicyTable:
    evidence = task.shared(evidence_of)
    distinct: dict[bytes, tuple[int, Indices]] = {}
    controller = []
    for solution in task.shared(solutions_of):
        edges = _edges(solution, evidence).astype(np.int32)
        controller.append(distinct.setdefault(edges.tobytes(), (len(distinct), edges))[0])
    parts = [edges for _, edges in distinct.values()]
    first_node = starts([edges.shape[1] for edges in parts])
    controllers = Controllers(
        first_node,
        np.concatenate([edges[0] for edges in parts]),
        np.concatenate([edges[1] + first for edges, first in zip(parts, first_node, strict=False)]),
    )
    values = np.transpose(in_parallel(partial(_values, task, controllers), range(len(task.models))))
    return PolicyTable(evidence, controllers, np.array(controller, np.int32), values[controller])


def _edges(solution: Solution, evidence: Evidence) -> Indices:
    """[(situation, successor), node, signal]"""
    model, policy, horizon = solution.model, solution.policy, len(evidence.first_situation)
    if isinstance(policy, StatePolicy):
        states = np.arange(len(model.states), dtype=np.int32)
        edges = np.zeros((2, horizon + 1, len(states)), np.int32)
        for stage, first in enumerate(evidence.first_situation):
            edges[0, stage] = first + model.table(stage).pairs(states, policy.choice[stage])
            edges[1, stage] = stage + 1
        return edges
    assert isinstance(policy, GraphPolicy)
    return _graph_edges(policy, evidence)


def _graph_edges(policy: GraphPolicy, evidence: Evidence) -> Indices:
    """Only the nodes that the graph can reach, each waiting for the observation of its action."""
    ahead = np.full((1, evidence.signals), policy.start_node)
    situation, successor, count = [], [], 1
    for stage, first in enumerate(evidence.first_situation):
        situation.append(first + policy.action[ahead])
        is_last = stage + 1 == len(evidence.first_situation)
        reached, place = np.unique(ahead * (not is_last), return_inverse=True)
        successor.append(count + place.reshape(ahead.shape))
        count += len(reached)
        ahead = policy.successor[reached]
    end = np.full((1, evidence.signals), START)
    return np.stack([np.concatenate([*situation, end]), np.concatenate([*successor, end])])


def _values(task: Task, controllers: Controllers, candidate: int) -> Floats:
    """[controller]: the expected returns when `candidate` is true."""
    model, evidence = task.models[candidate], task.shared(evidence_of)
    by_situation = [
        model.table(stage).reward.reshape(evidence.hidden, -1).T for stage in layers(task)[0]
    ]
    reward = np.concatenate([np.zeros((1, evidence.hidden)), *by_situation]).ravel()
    final = np.resize(model.final_reward, evidence.signals * evidence.hidden)
    return _evaluate(evidence, controllers, candidate, reward, final, float(model.discount))


@kernel
def _evaluate(
    evidence: Evidence,
    controllers: Controllers,
    candidate: int,
    reward: Floats,  # [situation * hidden + value]
    final: Floats,  # [signal * hidden + value]
    discount: float,
) -> Floats:
    first_move, column, probability = evidence.moves
    base, hidden = move_row(evidence, candidate, START, 0), evidence.hidden
    returns = np.zeros(len(controllers.first_node) - 1)
    for controller in range(len(returns)):
        first, end = controllers.first_node[controller], controllers.first_node[controller + 1] - 1
        value = np.empty((end + 1 - first, len(final)))
        for place in range(len(final)):
            value[end - first, place] = final[place]
        for node in range(end - 1, first - 1, -1):
            for signal in range(evidence.signals):
                ahead = np.uint32(controllers.successor[node, signal] - first)
                for unseen in range(hidden):
                    row = controllers.situation[node, signal] * hidden + unseen
                    low, high = first_move[base + row], first_move[base + row + 1]
                    expected = 0.0
                    for move in range(np.uint32(low), np.uint32(high)):
                        expected += probability[move] * value[ahead, np.uint32(column[move])]
                    value[node - first, signal * hidden + unseen] = (
                        reward[row] + discount * expected
                    )
        for move in range(first_move[base], first_move[base + 1]):
            returns[controller] += probability[move] * value[0, column[move]]
    return returns
