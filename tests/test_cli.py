import json
import os
import subprocess
import sys

import pytest
from matplotlib.image import imread

import jaxcombat as jc
from jaxcombat.cli import main
from tests.training.helpers import train

SMALL = "--steps 3.2e2 --num-envs 8 --hidden-sizes 8 --buffer-size 256 --evaluation-episodes 1024"


def test_train_draws_a_fight_and_evaluate_repeats_its_report(tmp_path, capsys):
    arguments = ["train", "td3", "circle-v0", "--out", str(tmp_path), *SMALL.split()]
    assert main([*arguments, "--opponent", "straight"]) == 0
    table = capsys.readouterr().out
    assert imread(tmp_path / "fight.png").std() > 0

    assert main(["evaluate", str(tmp_path), "--episodes", "1024", "--seed", "1", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["win_rate"] == report["rates"]["WIN"]
    assert sum(report["rates"].values()) == pytest.approx(1)
    assert f"mean return {report['mean_return']:.1f}" in table

    assert main(arguments) == 1
    assert "opponent was Straight and is now Circle" in capsys.readouterr().err


def test_a_batch_is_trained_evaluated_and_replayed(tmp_path, capsys):
    small = "--steps 64 --num-envs 8 --hidden-sizes 8 --seeds 2 --opponent straight,circle"
    small += " --optimizer adam"
    assert main(["train", "ppo", "circle-v0", "--out", str(tmp_path), *small.split()]) == 0
    table = capsys.readouterr().out
    assert main(["evaluate", str(tmp_path), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert len(scores["members"]) == 2
    assert f"{scores['win_rates']['ppo']['value']:.1%}" in table

    assert main(["replay", str(tmp_path)]) == 1
    assert "member-0" in capsys.readouterr().err
    assert main(["replay", str(tmp_path / "member-1")]) == 0
    assert (tmp_path / "member-1" / "replay-1.gif").read_bytes().startswith(b"GIF89a")


def test_a_tournament_takes_built_in_and_shipped_pilots(capsys):
    assert (
        main(["tournament", "straight", "expert-v0", "expert", "--episodes", "32", "--json"]) == 0
    )
    ratings = json.loads(capsys.readouterr().out)["ratings"]
    assert sorted(ratings, key=ratings.get) == ["straight", "expert", "expert-v0"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train td3-lstm circle", "Did you mean 'circle-v0'"),
        ("train td4 circle-v0", "Did you mean 'td3'"),
        ("train td3 circle-v0 --discount 2", "discount must lie in"),
        ("train td3 circle-v0 --num-envs 2000000000", "GB"),
        ("evaluate acee", "Did you mean 'ace'"),
        ("evaluate .", "is not a jaxcombat run"),
        ("tournament expert aec", "Did you mean 'ace'"),
        ("tournament expert expert", "named twice"),
        ("replay circle-v0 --out fight.mp4", "Unknown replay format"),
    ],
)
def test_errors_are_one_line_and_leave_nothing(command, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_a_name_that_means_two_things_is_refused_with_both_spellings(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    train(steps=160, out="expert").save("ace")
    for command, name in (("tournament expert straight", "expert"), ("evaluate ace", "ace")):
        assert main(command.split()) == 1
        assert f"built-in:{name} for the one, or ./{name} for" in capsys.readouterr().err
    assert main(["tournament", "built-in:expert", "./expert", "--episodes", "32", "--json"]) == 0
    ratings = json.loads(capsys.readouterr().out)["ratings"]
    assert ratings["built-in:expert"] > ratings["./expert"] + 200


# Ctrl-C arrives as the loop's compilation begins, and that compilation would never end.
_INTERRUPTED = """
import os, signal, threading, jax
from jaxcombat.cli import launch
def endless(*_):
    os.kill(os.getpid(), signal.SIGINT)
    threading.Event().wait()
signal.signal(signal.SIGINT, signal.default_int_handler)
jax.stages.Lowered.compile = endless
launch()
"""


def test_ctrl_c_while_a_resume_compiles_exits_with_130_and_does_not_wait(tmp_path):
    arguments = ["train", "td3", "circle-v0", "--out", str(tmp_path), *SMALL.split()]
    assert main(arguments) == 0
    command = [sys.executable, "-c", _INTERRUPTED, *arguments, "--steps", "640"]
    assert subprocess.run(command, timeout=120).returncode == 130
    assert jc.load(tmp_path).steps == 320


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have other cache folders")
def test_the_command_keeps_its_programs_in_the_users_cache_folder(tmp_path):
    variables = {name: v for name, v in os.environ.items() if "CACHE" not in name}
    command = [sys.executable, "-m", "jaxcombat", "evaluate", "circle-v0", "--episodes", "4"]
    subprocess.run(command, env=variables | {"XDG_CACHE_HOME": str(tmp_path)}, check=True)
    assert list((tmp_path / "jaxcombat").glob("*-cache"))
