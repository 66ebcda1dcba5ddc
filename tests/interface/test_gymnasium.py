import math

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import beliefkit as bk
from beliefkit.models import MachineRepair, RockSample, Screening, SeasonalInventory, Tiger

TAXI = next(name for name in gymnasium.registry if name.startswith("Taxi"))


def play(environment, choose, seed):
    seen, info = environment.reset(seed=seed)
    total, stage, done = 0.0, 0, False
    while not done:
        seen, reward, ended, cut, info = environment.step(choose(seen, info, stage))
        total, stage, done = total + reward, stage + 1, ended or cut
    return total


def assert_mean(returns, expected):
    assert np.mean(returns) == pytest.approx(
        expected, abs=4 * np.std(returns) / len(returns) ** 0.5
    )


@pytest.mark.parametrize(
    "model",
    [Tiger(), MachineRepair(), SeasonalInventory(), Screening(), RockSample(4, 4)],
    ids=type,
)
def test_models_pass_gymnasium_s_checks(model):
    check_env(bk.to_gymnasium(model), skip_render_check=True)


def test_an_environment_pays_what_the_model_promises():
    solution, environment = bk.solve(MachineRepair()), bk.to_gymnasium(MachineRepair())

    def choose(seen, info, stage):
        return solution.model.actions.index(solution.action(info["label"], stage))

    assert_mean([play(environment, choose, seed) for seed in range(1000)], solution.value)
    with pytest.raises(gymnasium.error.ResetNeeded):
        environment.step(0)


@pytest.mark.parametrize("name", ["FrozenLake-v1", TAXI])
def test_solved_policies_earn_their_value_in_the_real_environment(name):
    environment = gymnasium.make(name)
    solution = bk.solve(bk.from_gymnasium(environment))
    returns = [
        play(environment, lambda seen, _, stage: solution.action(seen, stage), seed)
        for seed in range(400)
    ]
    assert_mean(returns, solution.value)


def test_frozen_lake_without_its_time_limit():
    model = bk.from_gymnasium(gymnasium.make("FrozenLake-v1"))
    assert bk.solve(model, horizon=math.inf).value == pytest.approx(14 / 17)


def test_an_environment_without_a_table_is_refused():
    with pytest.raises(bk.ModelError, match="does not list its transitions"):
        bk.from_gymnasium(gymnasium.make("CartPole-v1"))
