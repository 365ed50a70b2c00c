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


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train td3-lstm circle", "Did you mean 'circle-v0'"),
        ("train td4 circle-v0", "Did you mean 'td3'"),
        ("train td3 circle-v0 --discount 2", "discount must lie in"),
        ("train td3 circle-v0 --num-envs 2000000000", "GB"),
        ("evaluate nowhere", "is not a jaxcombat run"),
    ],
)
def test_errors_are_one_line_and_leave_nothing(command, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())
