from pathlib import Path

from reshuffle.monitoring.board.history import History
from tests.monitoring.board.runs import logged_hparams
from tests.tools import blobs, write_config


def test_an_extended_run_names_its_setting_and_logs_its_new_length_and_last_image(reshuffle):
    config = write_config(data={"path": blobs(count=300), "label": "y", "buffer_size": 10}, model={"name": "mlp"})
    assert "buffer_size is 10: remove it." in reshuffle.train(config, "train.epochs=2")
    reshuffle.train(config, "train.epochs=45")
    assert logged_hparams("run/tensorboard")["train.epochs"] == 45
    assert History(Path("run/tensorboard")).drawn == 44
