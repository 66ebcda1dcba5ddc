import numpy as np
import pytest

import beliefkit as bk
from beliefkit.framework.criterion import Criterion
from beliefkit.framework.policies.states import RandomisedPolicy, StatePolicy
from beliefkit.models import MachineRepair, Tiger
from beliefkit.models.tiger import Side


@pytest.fixture(scope="module")
def tiger():
    return bk.solve(Tiger(), horizon=3, method="exact")


class Climb(bk.MDP[int, bool]):
    horizon: int = 3

    def initial(self):
        return 0

    def transition(self, state, action):
        return state + action

    def reward(self, state, action):
        return state


def test_a_run_opens_the_door_after_two_agreeing_growls(tiger):
    run = tiger.policy.start()
    assert [run.act(), run.act(Side.LEFT), run.act(Side.LEFT)] == ["listen", "listen", "right"]
    assert run.belief[Side.LEFT] == pytest.approx(0.7225 / 0.745)
    with pytest.raises(bk.ModelError, match="horizon is 3"):
        run.act(Side.LEFT)


def test_a_run_replans_when_its_advice_was_not_followed(tiger):
    run = tiger.policy.start()
    run.act(), run.act(Side.LEFT)
    assert run.act(Side.LEFT, taken="left") == "listen"
    assert run.belief[Side.LEFT] == pytest.approx(0.5)


def test_none_stands_for_nothing_unless_it_is_a_label(tiger):
    run = tiger.policy.start()
    assert [run.act(seen, taken=None) for seen in (None, Side.LEFT, Side.LEFT)][-1] == "right"
    blind = bk.TabularPOMDP([[[1]]], [[1]], emission=[[[1]]], observations=[None], horizon=2)
    with pytest.raises(bk.ModelError, match="nothing to report"):
        bk.solve(blind).policy.start().act(None)


def test_a_huge_policy_is_not_tabulated():
    choice = np.broadcast_to(np.int32(0), (10**8, 4))
    policy = StatePolicy(MachineRepair().compile(), Criterion(10**8), choice)
    assert policy._repr_html_() is None
    with pytest.raises(bk.ModelError, match="the limit is 50,000,000"):
        policy.table()


def test_a_run_can_join_late(tiger):
    assert tiger.policy.start({Side.RIGHT: 1}, stage=2).act() == "left"


def test_a_refused_report_leaves_the_run_as_it_was(tiger):
    run = tiger.policy.start()
    with pytest.raises(bk.ModelError, match="nothing to report"):
        run.act(Side.LEFT)
    run.act()
    for report in [(), ("roar",), (Side.LEFT, "jump")]:
        with pytest.raises(bk.ModelError):
            run.act(*report)
    assert [run.act(Side.RIGHT), run.act(Side.RIGHT)] == ["listen", "left"]


def test_with_a_horizon_an_action_needs_its_stage(tiger):
    with pytest.raises(bk.ModelError, match="stage=0 to 2"):
        tiger.action([0.5, 0.5])
    with pytest.raises(bk.ModelError, match="stage -1"):
        tiger.action([0.5, 0.5], stage=-1)


def test_values_take_a_belief_in_any_form(tiger):
    forms = [[1, 0], {Side.LEFT: 1}, bk.Belief(Tiger(), [1, 0]), bk.Uniform([Side.LEFT])]
    assert [tiger.value_at(form, stage=2) for form in forms] == pytest.approx([10] * 4)
    assert tiger.bounds_at([0.5, 0.5], stage=3) == (0, 0)


def test_the_graph_holds_what_can_be_reached(tiger):
    graph = tiger.policy.graph()
    last = [facts["action"] for _, facts in graph.nodes(data=True) if facts["stage"] == 2]
    assert sorted(last) == ["left", "listen", "right"]
    assert (len(graph), graph.number_of_edges()) == (6, 6)


def test_an_mdp_table_lists_every_decision():
    solution = bk.solve(MachineRepair())
    rows = solution.policy.table()
    assert len(rows) == 5 * 4
    assert all(solution.action(row["state"], row["stage"]) == row["action"] for row in rows)
    graph = solution.policy.graph()
    assert graph.out_degree((0, rows[0]["state"]), weight="probability") == pytest.approx(1)


def test_what_lies_past_the_explored_states_is_refused():
    solution = bk.solve(Climb())
    assert (solution.value, solution.value_at(2, stage=2)) == (3, 2)
    for ask in (solution.value_at, solution.action):
        with pytest.raises(bk.ModelError, match="state 2 at stage 0"):
            ask(2, stage=0)
    assert len(solution.policy.table()) == 1 + 2 + 3


def test_a_randomised_policy_draws_with_its_probabilities():
    model = bk.TabularMDP(np.ones((3, 1, 1)), np.zeros((1, 3)), discount=0.5)
    policy = RandomisedPolicy(model, Criterion(None, 0.5), np.array([[[0.25, 0, 0.75]]]))
    run = policy.start(seed=0)
    counts = np.bincount([run.act(0) for _ in range(4000)])
    assert counts[1] == 0
    assert counts[0] == pytest.approx(1000, abs=110)
