"""The Python interface."""

import math
from functools import partial
from pathlib import Path

import numpy as np
import plain
import pydantic
from inputs import Case, Reservoir, corridor, reservoir, reservoirs
from matplotlib.figure import Figure

import beliefkit as bk
from beliefkit.learners.registry import learner_class, learner_names
from beliefkit.models import RockSample
from beliefkit.solvers.registry import methods

TWO = (1, 10)
CRITERIA = {"finite": {"horizon": 50}, "discounted": {}, "average": {"average": True}}
LINE = "a bare line plot"


def cases(corpus):
    yield Case("declare a class", 3, "fields", "a pydantic class", declare, TWO)
    yield Case("compile", 100, "states", "calling the methods", compile_model)
    yield Case("write", 100, "states", "`numpy.savetxt`", write)
    yield Case("read", 100, "states", "splitting into words", lambda n: read(reservoir(n)))
    yield Case(
        "read RockSample(7, 8)", 51, "MB", "the same", lambda _: read(RockSample(7, 8)), (1,)
    )
    if corpus:
        fourth = partial(reading, corpus / "fourth.pomdp")
        yield Case("read fourth.pomdp", 3, "MB", "the same", lambda _: fourth(), (1,))
    yield from solvers()
    yield Case("belief update", 5, "states", "dense NumPy", update)
    yield Case("act, MDP", 100, "states", "a dict lookup", act_mdp)
    yield Case("act, POMDP", 5, "states", "a NumPy belief update", act_pomdp, TWO)
    yield Case("action at a belief", 5, "states", "NumPy argmax", action_at, TWO)
    yield Case("evaluate, MDP", 100, "states", "300 NumPy sweeps", evaluate)
    yield Case("evaluate, POMDP", 5, "states", "300 NumPy sweeps", evaluate_graph, TWO)
    yield Case("simulate", 100_000, "steps", "NumPy over episodes", simulate)
    yield from learners()
    yield Case("save a solution", 100, "states", "`numpy.savez`", save)
    yield Case("load a solution", 100, "states", "`numpy.load`", load)
    yield Case("save and load a learner", 10, "states", "solving the candidates", restart, TWO)
    yield Case("plot a policy", 100, "states", LINE, lambda n: plot(solved(n, horizon=50)))
    yield Case("plot alpha vectors", 5, "states", LINE, lambda n: plot(graph(n)), TWO)
    yield Case("plot regret", 50, "replications", LINE, lambda n: plot(regrets("ps", n)), TWO)


def solvers():
    for method in methods("mdp"):
        for criterion in sorted(method.criteria & set(CRITERIA)):
            name, sweeps = (
                f"solve MDP, {criterion}, {method.name}",
                50 if criterion == "finite" else 300,
            )
            build = partial(solve_mdp, sweeps, {"method": method.name, **CRITERIA[criterion]})
            size = 10 if method.name == "lp" else 100
            scales = (
                TWO if method.name == "value-iteration" and criterion == "average" else (1, 10, 100)
            )
            yield Case(name, size, "states", f"{sweeps} NumPy sweeps", build, scales)
    yield Case("solve MDP, total, auto", 100, "states", "300 NumPy sweeps", solve_total)
    yield Case("solve MDP, constrained", 10, "states", "300 NumPy sweeps", solve_constrained)
    for name in ("auto", "search", "exact"):
        build = partial(solve_short, name)
        yield Case(f"solve POMDP, horizon 2, {name}", 5, "states", "NumPy expectimax", build, TWO)
    for name in ("point-based", "fast-informed", "qmdp", "blind"):
        build = partial(solve_endless, name)
        yield Case(f"solve POMDP, discounted, {name}", 5, "states", "300 NumPy sweeps", build, TWO)


def learners():
    for name in learner_names():
        if learner_class(name).unit == "episodes":
            baseline = "NumPy posterior sampling"
            yield Case(
                f"experiment, {name}", 50, "replications", baseline, partial(batch, name), TWO
            )
            yield Case(f"one episode, {name}", 10, "states", baseline, partial(online, name), TWO)
        else:
            baseline = "Python Q-learning"
            yield Case(f"experiment, {name}", 5000, "steps", baseline, partial(run_on, name), TWO)
            yield Case(f"100 steps, {name}", 5, "states", baseline, partial(step_on, name), TWO)


def solved(levels, **criterion):
    return bk.solve(reservoir(levels), **criterion)


def graph(cells):
    return bk.solve(corridor(cells), method="point-based", discount=0.7, tolerance=0.3)


def sweeping(model, sweeps=300):
    return partial(plain.value_iteration, model, sweeps)


def declare(count):
    fields = {f"p{i}": (bk.Probability, 0.5) for i in range(count)}
    create = partial(pydantic.create_model, "Mine", **fields)
    return partial(create, __base__=Reservoir), create


def compile_model(levels):
    return Reservoir(levels=levels).compile, partial(plain.call_methods, Reservoir(levels=levels))


def write(levels):
    moves = reservoir(levels).table().transition
    entries = np.column_stack([moves.owners(), moves.column, moves.weight])
    ours = partial(bk.write, reservoir(levels), "model.pomdp")
    return ours, partial(np.savetxt, "plain.txt", entries, "%d %d %.17g")


def read(model):
    bk.write(model, "model.pomdp")
    return reading(Path("model.pomdp"))


def reading(path):
    return partial(bk.read, path), lambda: path.read_bytes().split()


def solve_mdp(sweeps, request, levels):
    return partial(solved, levels, **request), sweeping(reservoir(levels), sweeps)


def solve_total(levels):
    class Leaking(Reservoir):
        def terminal(self, level):
            return level == 0

        def transition(self, level, release):
            kept = super().transition(level, release)
            return bk.Bernoulli(0.05).then(lambda burst: 0 if burst else kept)

    model = Leaking(levels=levels, discount=1).compile()
    return partial(bk.solve, model, horizon=math.inf), sweeping(model)


def solve_constrained(levels):
    return solve_mdp(300, {"constraints": [bk.AtMost(lambda _, release: release, 20)]}, levels)


def solve_short(method, cells):
    model = corridor(cells)
    ours = partial(bk.solve, model, horizon=2, method=method)
    return ours, partial(plain.expectimax, model.dense(), model.start, 2)


def solve_endless(method, cells):
    model = corridor(cells)
    return partial(bk.solve, model, method=method, discount=0.7, tolerance=0.3), sweeping(model)


def update(cells):
    model = corridor(cells)
    ours = partial(bk.Belief(model).update, 1, 2)
    return ours, partial(plain.bayes, model.dense(), model.start, 1, 2)


def act_mdp(levels):
    table = dict.fromkeys(range(levels), 0)
    return partial(solved(levels).policy.start().act, 7), lambda: table[7]


def act_pomdp(cells):
    run = graph(cells).policy.start()
    run.act()
    return partial(run.act, 1), update(cells)[1]


def action_at(cells):
    solution, belief = graph(cells), bk.Belief(corridor(cells))
    vectors, vector = solution.policy.alpha_vectors, belief.vector
    return partial(solution.action, belief), lambda: (vectors @ vector).argmax()


def evaluate(levels):
    model = reservoir(levels)
    return partial(bk.evaluate, model, solved(levels).policy), sweeping(model)


def evaluate_graph(cells):
    return partial(bk.evaluate, corridor(cells), graph(cells).policy), sweeping(corridor(cells))


def simulate(steps):
    model, policy = reservoir(1000), solved(1000).policy
    ours = partial(bk.simulate, model, policy, steps // 100, 100)
    return ours, partial(plain.walk, model, policy.choice[0], steps // 100, 100)


def sampling(family, runs, episodes):
    transitions = np.array([model.dense().transition for model in family.models])
    policies = np.array([plain.value_iteration(model, 5) for model in family.models])
    return partial(plain.posterior_sampling, transitions, policies, runs, episodes, 5)


def regrets(name, replications):
    return bk.experiment(reservoirs(10, 5), [name], episodes=40, replications=replications)


def batch(name, replications):
    return partial(regrets, name, replications), sampling(reservoirs(10, 5), 4 * replications, 40)


def online(name, levels):
    family = reservoirs(levels, 5)
    agent, middle = bk.learner(name, family, episodes=40), levels // 2
    # Ending before any step leaves the posterior open, so that every call has a choice to make.
    episode = bk.Episode([], states=[middle])

    def play():
        run = agent.choose().start()
        for _ in range(5):
            run.act(middle)
        agent.update(episode)

    return play, sampling(family, 1, 1)


def run_on(name, steps):
    ours = partial(bk.experiment, reservoir(10), [name], steps=steps, replications=1)
    return ours, partial(plain.q_learning, reservoir(10).dense(), steps)


def step_on(name, levels):
    model = reservoir(levels)
    agent, environment = bk.learner(name, model), bk.to_gymnasium(model)
    where = [environment.reset(seed=0)[0]]

    def play():
        for _ in range(100):
            action = agent.act(state := where[0])
            where[0], reward, *_ = environment.step(action)
            agent.update(state, action, reward, where[0])

    return play, partial(plain.q_learning, model.dense(), 100)


def save(levels):
    solution = solved(levels, horizon=50)
    arrays = solution.policy.choice, solution.bounds.lower, solution.bounds.upper
    return partial(bk.save, solution, "saved.bk"), partial(np.savez, "plain.npz", *arrays)


def load(levels):
    for job in save(levels):
        job()
    return partial(bk.load, "saved.bk", reservoir(levels)), lambda: dict(np.load("plain.npz"))


def restart(levels):
    family = reservoirs(levels, 5)
    agent = bk.learner("idps", family, episodes=40)

    def again():
        bk.save(agent, "agent.bk")
        bk.load("agent.bk", family).choose()

    return again, lambda: [plain.value_iteration(model, 5) for model in family.models]


def plot(subject):
    def line():
        figure = Figure(figsize=(8, 4.5), layout="constrained")
        figure.add_subplot().plot(range(50))
        figure.savefig("line.png", dpi=150)

    return partial(bk.plot, subject, "picture.png"), line
