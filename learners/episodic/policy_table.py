"""What each candidate's optimal policy earns when each candidate is true."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, starts
from beliefkit.framework.kernels import in_parallel, kernel
from beliefkit.framework.policies.states import StatePolicy
from beliefkit.framework.policies.vectors import GraphPolicy
from beliefkit.learners.episodic.joint_model import START, JointModel, distinct_stages, joint_model
from beliefkit.learners.episodic.optimal_policies import optimal_policies
from beliefkit.learners.episodic.simulator import MealyMachines, move_row
from beliefkit.learners.task import Task


@dataclass(frozen=True, eq=False, repr=False)
class PolicyTable:
    """Policy k is candidate k's optimal policy. Policies that are the same share a machine."""

    joint: JointModel
    machines: MealyMachines
    machine: Indices  # [policy]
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


def policy_table(task: Task) -> PolicyTable:
    joint = task.shared(joint_model)
    numbers: dict[bytes, int] = {}
    situations: list[Indices] = []
    successors, machine, nodes = [], [], 0
    for policy in task.shared(optimal_policies):
        if isinstance(policy, StatePolicy):
            situation, successor = _state_machine(policy, joint)
        else:
            situation, successor = _graph_machine(policy, joint)
        machine.append(numbers.setdefault(situation.tobytes() + successor.tobytes(), len(numbers)))
        if len(numbers) > len(situations):
            successors.append(successor + nodes)
            situations.append(situation)
            nodes += len(situation)
    machines = MealyMachines(
        starts([len(part) for part in situations]),
        np.concatenate(situations, dtype=np.int32),
        np.concatenate(successors, dtype=np.int32),
    )
    values = np.transpose(in_parallel(partial(_returns, task, machines), range(joint.candidates)))
    return PolicyTable(joint, machines, np.array(machine, np.int32), values[machine])


def _state_machine(policy: StatePolicy, joint: JointModel) -> tuple[Indices, Indices]:
    """Situations and successors, each [node, signal]. The node is the stage."""
    model, horizon = policy.model, len(joint.first_situation)
    states = np.arange(joint.signals, dtype=np.int32)
    if model.staged:
        pairs = np.array([model.table(n).pairs(states, policy.choice[n]) for n in range(horizon)])
    else:
        pairs = model.table().pairs(states, policy.choice)
    situation, successor = np.zeros((2, horizon + 1, len(states)), np.int32)
    situation[:-1] = joint.first_situation[:, None] + pairs
    successor[:-1] = np.arange(1, horizon + 1)[:, None]
    return situation, successor


def _graph_machine(policy: GraphPolicy, joint: JointModel) -> tuple[Indices, Indices]:
    """Likewise. A node is a reachable node of the graph that has acted, and awaits its signal."""
    acting = np.full((1, joint.signals), policy.start_node)  # [node, signal] -> node of the graph
    situations, successors, count = [], [], 1
    for first in joint.first_situation[:-1]:
        reached, number = np.unique(acting, return_inverse=True)
        situations.append(first + policy.action[acting])
        successors.append(count + number.reshape(acting.shape))
        acting, count = policy.successor[reached], count + len(reached)
    end = np.zeros((1, joint.signals), np.int32)
    situations += [joint.first_situation[-1] + policy.action[acting], end]
    successors += [np.full(acting.shape, count), end]
    return np.concatenate(situations), np.concatenate(successors)


def _returns(task: Task, machines: MealyMachines, candidate: int) -> Floats:
    """[machine]: the expected returns when `candidate` is true."""
    model, joint = task.models[candidate], task.shared(joint_model)
    stages, hidden_states = task.shared(distinct_stages)[0], joint.hidden_states
    rewards = [model.table(stage).reward.reshape(hidden_states, -1).T.ravel() for stage in stages]
    reward = np.concatenate([np.zeros(hidden_states), *rewards])
    final = np.tile(model.final_reward, joint.signals if model.kind == "pomdp" else 1)
    value = np.empty((np.diff(machines.first_node).max(), len(final)))
    returns = np.zeros(machines.size)
    _evaluate(joint, machines, candidate, reward, final, float(model.discount), value, returns)
    return returns


@kernel
def _evaluate(
    joint: JointModel,
    machines: MealyMachines,
    candidate: int,
    reward: Floats,  # [situation * hidden_states + state]
    final: Floats,  # [signal * hidden_states + state]
    discount: float,
    value: Floats,  # [node of one machine, signal * hidden_states + state]: scratch
    returns: Floats,
) -> None:
    """Policy evaluation, backwards through the nodes of each machine."""
    first_move, column, probability = joint.moves
    base, states = move_row(joint, candidate, START, 0), joint.hidden_states
    for machine in range(len(returns)):
        first, last = machines.first_node[machine], machines.first_node[machine + 1] - 1
        for i in range(len(final)):
            value[last - first, i] = final[i]
        for node in range(last - 1, first - 1, -1):
            for signal in range(joint.signals):
                child = np.uint32(machines.successor[node, signal] - first)
                for state in range(states):
                    row = machines.situation[node, signal] * states + state
                    begin, end = first_move[base + row], first_move[base + row + 1]
                    future = 0.0
                    for move in range(np.uint32(begin), np.uint32(end)):
                        future += probability[move] * value[child, np.uint32(column[move])]
                    value[node - first, signal * states + state] = reward[row] + discount * future
        for move in range(first_move[base], first_move[base + 1]):
            returns[machine] += probability[move] * value[0, column[move]]
