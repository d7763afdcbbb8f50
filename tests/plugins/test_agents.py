"""`kasr agent`, on synthetic digits."""

import json
import re
import shutil
import signal
import sys
from pathlib import Path

import gymnasium
import matplotlib.image
import numpy as np
import pytest
from digit_support import write_fsdd
from hypothesis import given
from hypothesis import strategies as st
from support import FROZEN, assert_same_weights, cli, keys_of, page, saved_weights, write_recipe

import kasr
from kasr.errors import Interrupted
from kasr.io import storage
from kasr.nn.network import get_weights
from kasr.recipe import yaml12
from kasr.runs import checkpoints
from kasr_plugins.spoken_lake import cli as commands
from kasr_plugins.spoken_lake.aqn import Replay
from kasr_plugins.spoken_lake.building import env_for, load_agent, new_agent
from kasr_plugins.spoken_lake.evaluation import confusion
from kasr_plugins.spoken_lake.recipe import AqnRecipe, TabularRecipe, load_agent_recipe
from kasr_plugins.spoken_lake.runs import AgentRun
from kasr_plugins.spoken_lake.training import train

AGENTS = FROZEN / "format-1/agents"
#: A gru_ctc of width 16 that recognises the tones of `write_fsdd`.
RECOGNIZER = AGENTS / "qlearning/recognizer"
FEATURES = {"name": "psf_mfcc", "sample_rate": 8000, "hop_ms": 20}
FROZEN_GRU = {"from": RECOGNIZER, "freeze": "gru"}
GRU = [f"model/gru/gru_cell/{name}" for name in ("kernel", "recurrent_kernel", "bias")]
STATISTICS = ["front_end/normalizer/mean", "front_end/normalizer/variance"]


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    return write_fsdd(tmp_path_factory.mktemp("digits") / "fsdd")


def write(path, digits, **sections):
    data = dict.fromkeys(("train", "dev", "test"), str(digits))
    path.write_text(yaml12.dump({"data": data, "lake": {"max_steps": 15}, **sections}))
    return path


def tabular_recipe(path, digits):
    length = {"episodes": 1500, "eval_steps": 6000, "checkpoint_steps": 10**6, "dev_episodes": 5, "test_episodes": 20}
    return write(path, digits, agent={"name": "qlearning", "recognizer": str(RECOGNIZER)}, train=length)


@pytest.fixture
def tabular(tmp_path, digits):
    return tabular_recipe(tmp_path / "tabular.yaml", digits)


@pytest.fixture
def aqn(tmp_path, digits):
    agent = {"name": "aqn", "width": 16, "warmup_steps": 8, "replay_size": 30, "batch_size": 8, "epsilon_steps": 40}
    length = {"max_steps": 80, "eval_steps": 40, "dev_episodes": 1, "test_episodes": 2}
    return write(tmp_path / "aqn.yaml", digits, features=FEATURES, agent=agent, train=length)


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory, digits):
    """A finished tabular run. Do not change it."""
    folder = tmp_path_factory.mktemp("trained_run")
    return train(tabular_recipe(folder / "r.yaml", digits), out=folder / "run")


def evaluate(*arguments):
    return json.loads(cli("agent", "evaluate", *arguments, "--json").stdout)


def ready_agent(recipe, overrides=None):
    options = load_agent_recipe(recipe, overrides)
    agent = new_agent(options)
    agent.begin(env := env_for(options, agent, "train"), resuming=False)
    return agent, env


def optimal_values(discount=0.95):
    """The optimal action values [state, action], by value iteration on Gymnasium's own transition table."""
    moves, values = gymnasium.make("FrozenLake-v1", is_slippery=False).unwrapped.P, np.zeros((16, 4))
    for _ in range(20):
        for state, action in np.ndindex(16, 4):
            ((_, after, reward, ends),) = moves[state][action]
            values[state, action] = reward if ends else reward + discount * values[after].max()
    return values


def test_q_learning_reaches_the_values_of_value_iteration(tabular):
    agent, env = ready_agent(
        tabular, {"agent.recognizer": "guess", "agent.rate": 1, "agent.epsilon_decay": 1, "lake.max_steps": 60}
    )
    rng = np.random.default_rng(0)
    for episode in range(2500):
        agent.train_episode(env, episode, rng)
    np.testing.assert_allclose(agent.table, optimal_values(), atol=1e-12)


def test_q_learning_bootstraps_at_the_time_limit_but_not_at_a_misrecognised_hole(tabular):
    changes = {"agent.recognizer": "guess", "agent.train_on": "heard_states", "agent.rate": 1, "agent.discount": 1}
    agent, env = ready_agent(tabular, changes)
    outcomes = set()
    for episode in range(60):
        agent.table[:], before = 0.5, agent.step
        agent.train_episode(env, episode, np.random.default_rng(episode))
        fell = env.unwrapped.s in (5, 7, 11, 12)
        assert (agent.table == 0).sum() == fell
        outcomes.add("fell" if fell else agent.step - before)
    assert outcomes >= {"fell", 15}


def test_a_tabular_agent_crosses_with_a_recogniser_and_not_by_guessing(trained_run):
    scores = evaluate(trained_run.folder)
    assert scores == trained_run.scores
    expected = {"episodes": 20, "mean_reward": 1, "mean_steps": 6, "state_accuracy": 1, "invalid_hearings": 0}
    assert scores.items() >= expected.items()
    guessed = evaluate(trained_run.folder, "--recognizer", "guess", "--episodes", 300, "--split", "dev")
    assert guessed["data"].endswith(":dev")
    assert guessed["mean_reward"] < 0.15
    assert guessed["state_accuracy"] == pytest.approx(1 / 16, abs=0.02)


def test_an_export_that_knows_no_digits_gives_invalid_hearings(trained_run):
    scores = evaluate(trained_run.folder, "--recognizer", FROZEN / "format-1/conformer/export", "--episodes", 3)
    assert (scores["state_accuracy"], scores["invalid_hearings"]) == (0, scores["hearings"])


def test_a_run_trained_on_recognised_states_outlives_its_recogniser(tabular):
    shutil.copytree(RECOGNIZER, "runs/recognizer")
    run = train(tabular, {"agent.recognizer": "runs/recognizer", "agent.train_on": "heard_states"})
    assert sum(line.get("invalid_hearings", 0) for line in run.metrics) == 0
    np.testing.assert_allclose(saved_weights(run.best)["model/table"][0].max(), 0.95**5, atol=0.01)
    shutil.rmtree("runs/recognizer")
    assert evaluate(run.folder)["mean_reward"] == 1


def test_the_demo_shows_the_grid_the_state_and_the_transcript(trained_run):
    paragraphs = cli("agent", "demo", trained_run.folder).stdout.strip("\n").split("\n\n")
    assert len(paragraphs) == 7
    assert paragraphs[0].startswith("[S] F  F  F    state:  00\n F  H  F  H    played: 0_")
    assert 'heard:  "one four", state 14\n H  F [F] G    goes:   right' in paragraphs[5]
    assert "Reached the goal after 6 steps: reward 1." in paragraphs[6]


def test_the_plots(trained_run):
    agent = load_agent(trained_run)
    np.testing.assert_array_equal(
        confusion(agent.recognizer, env_for(trained_run.recipe, agent, "test"), 0), 100 * np.eye(16, 17)
    )
    cli("agent", "evaluate", trained_run.folder, "--recognizer", "guess", "--plot", "guess.png")
    pictures = [*trained_run.folder.glob("*.png"), "guess.png"]
    assert len({matplotlib.image.imread(path).std() for path in pictures}) == 3


@given(size=st.integers(1, 6), count=st.integers(1, 20))
def test_the_replay_keeps_the_latest_moves_across_a_save(size, count):
    replay = Replay(size, 2)
    for move in range(count):
        saved, replay = replay.get_state(), Replay(size, 2)
        replay.set_state(saved)
        replay.add((move, 0), move, move, (0, move), move % 2)
    moves = replay.sample(200, np.random.default_rng(0))
    assert set(moves["action"]) == set(range(count)[-size:])
    assert all(a == b[0] == r == after[1] and ends == a % 2 for b, a, r, after, ends, _ in moves)
    replay.mark_success(min(count, 2))
    favoured = replay.sample(200, np.random.default_rng(0), success_share=0.5)["action"]
    assert (set(favoured[:100]), set(favoured[100:])) == (set(range(count)[-size:][-2:]), set(moves["action"]))


@pytest.mark.parametrize("freeze", [[], ["gru"]])
def test_the_loss_is_the_squared_error_against_the_target_network(aqn, freeze):
    agent, env = ready_agent(aqn, {"init.from": RECOGNIZER, "init.freeze": freeze, "agent.target_steps": 1000})
    rng, first = np.random.default_rng(0), agent.get_weights()
    while agent.step < 30:
        agent.train_episode(env, agent.episode, rng)
    assert_same_weights(get_weights(agent.target), first)
    assert {name for name, weight in agent.get_weights().items() if np.array_equal(weight, first[name])} == {
        *STATISTICS,
        *(GRU if freeze else []),
    }

    moves, trained = agent.replay.sample(8, rng), agent.get_weights()
    moves["reward"], moves["terminated"] = rng.random(8), np.arange(8) % 2

    def values(weights, utterances):
        agent.set_weights(weights, "")
        return np.array([agent.choose(env.unwrapped.observe(each), rng).values for each in utterances])

    targets = moves["reward"] + 0.95 * values(first, moves["after"]).max(1) * ~moves["terminated"]
    errors = values(trained, moves["before"])[np.arange(8), moves["action"]] - targets
    assert agent.learn(moves) == pytest.approx(np.mean(errors**2), rel=1e-4)


@pytest.mark.slow
def test_the_packaged_q_network_learns_the_lake_from_tones(digits):
    agent = {"width": 16, "warmup_steps": 5000, "learning_rate": 0.01, "update_steps": 2, "target_steps": 40}
    length = {"max_steps": 6000, "eval_steps": 250, "dev_episodes": 10, "test_episodes": 20, "checkpoint_steps": 6000}
    changes = {"data": dict.fromkeys(("train", "dev", "test"), digits), "init.from": RECOGNIZER, "train": length}
    run = train("lake_aqn", changes | {f"agent.{key}": value for key, value in agent.items()})
    assert run.scores["mean_reward"] > 0.9
    assert "state_accuracy" not in run.scores
    assert "Reached the goal" in cli("agent", "demo", run.folder).stdout


def test_only_the_gru_is_transferred_from_a_recogniser_to_a_q_network(aqn):
    scratch, agent = (ready_agent(aqn, overrides)[0] for overrides in ({}, {"init.from": RECOGNIZER}))
    source = saved_weights(RECOGNIZER)
    expected = scratch.get_weights() | {name: source[name] for name in GRU + STATISTICS}
    assert_same_weights(agent.get_weights(), expected)
    assert_same_weights(get_weights(agent.target), expected)
    assert not np.array_equal(scratch.get_weights()[GRU[0]], source[GRU[0]])
    assert new_agent(load_agent_recipe("lake_aqn")).network.model.count_params() == 16084


@pytest.mark.parametrize("freeze", [[], ["gru"]])
def test_only_the_gru_is_transferred_from_a_q_network_to_a_recogniser(tmp_path, digits, freeze):
    sections = {"features": FEATURES, "text": "word", "model": {"name": "gru_ctc", "width": 16}}
    recipe, init = write_recipe(tmp_path / "r.yaml", digits, **sections), {"from": AGENTS / "aqn", "freeze": freeze}
    scratch, network = (kasr.build(recipe, overrides).model.network for overrides in ({}, {"init": init}))
    source = saved_weights(AGENTS / "aqn/best")
    assert_same_weights(get_weights(network), get_weights(scratch) | {name: source[name] for name in GRU + STATISTICS})
    assert len(network.trainable_weights) == (2 if freeze else 5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["tabular", "aqn"])
def test_resuming_after_ctrl_c_or_a_crash_is_bit_identical_to_an_uninterrupted_run(request, monkeypatch, kind):
    recipe, log = request.getfixturevalue(kind), AgentRun.log
    changes = {"agent.recognizer": "guess", "train.episodes": 300} if kind == "tabular" else {"init": FROZEN_GRU}
    uninterrupted = train(recipe, changes, out="uninterrupted")

    def log_then_fail(run, line):
        log(run, line)
        if line["episode"] == 3:
            signal.raise_signal(signal.SIGINT)
        if line["episode"] == 5:
            raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(AgentRun, "log", log_then_fail)
        with pytest.raises(Interrupted, match="Run the same command"):
            train(recipe, changes, out="broken")
        if kind == "tabular":  # A Q-network would only compile once more to show the same.
            with pytest.raises(MemoryError):
                train(recipe, changes, out="broken")
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    resumed = train("broken/recipe.yaml")
    assert (resumed.metrics, resumed.scores) == (uninterrupted.metrics, uninterrupted.scores)
    for file in ("model.weights.h5", "training.h5"):
        assert_same_weights(
            *(storage.read_arrays(checkpoints(run.folder)[-1] / file) for run in (resumed, uninterrupted))
        )


def test_a_finished_run_resumes_only_if_lengthened_and_a_restart_moves_it_aside(tabular):
    command = ["agent", "train", tabular, "agent.recognizer=guess", "train.episodes=5"]
    first = cli(*command).stdout
    again = cli(*command)
    assert (again.stdout, "Raise train.episodes to go on" in again.stderr) == (first, True)
    assert "agent.rate: was 0.15, now 0.5" in cli(*command, "agent.rate=0.5", status=2).stderr
    assert "after 5 episodes" in cli(*command, "train.episodes=8").stderr
    cli(*command, "lake.speech=whole", "--restart", status=1)
    assert not Path("runs/tabular.old-1").exists()
    cli(*command, "--restart")
    assert [AgentRun(Path("runs", name)).metrics[-1]["episode"] for name in ("tabular", "tabular.old-1")] == [5, 8]


@pytest.mark.parametrize(("name", "key"), [("qlearning", "train.episodes"), ("aqn", "train.max_steps")])
def test_the_frozen_runs_still_open_and_resume(tmp_path, digits, name, key):
    shutil.copytree(AGENTS / name, tmp_path / name)
    shutil.copytree(digits, tmp_path / "fsdd")
    stored = AgentRun(tmp_path / name).state
    assert evaluate(name) == pytest.approx(stored["scores"])
    run = train(f"{name}/recipe.yaml", {key: stored["total_steps"] + 5})
    assert run.metrics[: len(AgentRun(AGENTS / name).metrics)] == AgentRun(AGENTS / name).metrics
    assert run.state["step"] > stored["step"]
    (run.folder / "agent.json").write_text('{"format_version": 99}')
    assert "Upgrade kasr" in cli("agent", "evaluate", name, status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["agent", "train", "lake_aqn"], "Make it with `kasr train fsdd_gru_ctc`"),
        (["agent", "train", "lake_qlearning", "agent.recognizer=nowhere"], "nowhere: no such folder"),
        (["agent", "train", "lake_aqn", "agent.name=dqn"], "Did you mean 'aqn'?"),
        (["agent", "train", "lake_aqn", "agent.widht=3"], "agent.widht: unknown key. Did you mean 'width'?"),
        (["agent", "train", "lake_qlearning", "agent.recognizer=3"], "agent.recognizer: expected"),
        (["agent", "train", "lake_aqn", "agent.replay_size=10"], "can never hold"),
        (["agent", "train", "lake_aqn", f"init.from={RECOGNIZER}"], "Set agent.width=16"),
        (["agent", "train", "lake_aqn", f"init.from={FROZEN}/format-1/run"], "has no GRU"),
        (["agent", "train", "demo"], "Give it to `kasr train`"),
        (["agent", "train", "lake_aqn", "features=sign"], "sign is not for audio"),
        (["train", "lake_aqn"], "a recipe for `kasr agent`"),
        (["evaluate", AGENTS / "aqn"], "a model for `kasr agent`"),
        (["agent", "evaluate", FROZEN / "format-1/run"], "`kasr evaluate` scores a recogniser"),
        (["agent", "demo", AGENTS / "aqn", "--recognizer", "guess"], "takes no recogniser"),
        (["agent", "evaluate", AGENTS / "qlearning", "--plot", "notes.txt"], "must end in .png"),
    ],
)
def test_a_usage_error_gives_one_message_and_writes_nothing(tmp_path, arguments, message):
    assert message in cli(*arguments, status=2).stderr
    assert not any(tmp_path.iterdir())


def test_without_gymnasium_the_command_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    for name in ("envs", "building"):
        monkeypatch.delitem(sys.modules, f"kasr_plugins.spoken_lake.{name}")
    assert "pip install gymnasium" in cli("agent", "evaluate", AGENTS / "qlearning", status=1).stderr


def test_every_key_and_flag_is_documented():
    manual = page("agents.md")
    keys = {*keys_of(TabularRecipe), *keys_of(AqnRecipe)} - {"agent", "name", "from", "drop", "freeze", "normalize"}
    assert {key for key in keys if f"`{key}`" not in manual} == set()
    for name, command in commands.agent.commands.items():
        row = re.search(rf"^\| `kasr agent {name} .*?` \|", manual, re.MULTILINE)[0]
        flags = {flag for each in command.params for flag in each.opts if flag.startswith("--")}
        assert set(re.findall(r"--[\w-]+", row)) == flags - {"--verbose"}


def test_an_agents_score_follows_its_test_recordings_and_its_training_ones_may_not_change(tmp_path):
    digits = write_fsdd(tmp_path / "fsdd")
    recipe, short = tabular_recipe(tmp_path / "r.yaml", digits), {"train.episodes": 20}
    before = train(recipe, short).state["recordings"]
    for name, same in (("test", "0"), ("dev", "5")):
        path = next(digits.rglob(f"3_*_{same}.wav"))
        path.write_bytes(path.read_bytes()[:-2] + b"\1\1")
        run = train(recipe, short)
        assert run.finished and run.state["recordings"][name] != before[name]
    assert run.state["best_again"]["step"] == run.state["step"]
    path = next(digits.rglob("3_*_10.wav"))
    path.write_bytes(path.read_bytes()[:-2] + b"\1\1")
    with pytest.raises(kasr.KasrError, match="training recordings have changed"):
        train(recipe, short)
