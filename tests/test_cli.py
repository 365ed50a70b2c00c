import json

import pytest
from matplotlib.image import imread

from jaxcombat.cli import main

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
