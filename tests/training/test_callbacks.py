import signal
from pathlib import Path

import keras
import pytest

from reshuffle import train
from reshuffle.cli import main
from tests.tools import blobs, read_csv, write_config

HOOKS = [name for name in vars(keras.callbacks.Callback) if name.startswith(("on_train", "on_epoch", "on_test"))]


class Diary(keras.callbacks.Callback):
    """Notes every call, and stops at the second batch of the second epoch."""

    def __init__(self):
        self.calls, self.logs = [], {}
        for hook in HOOKS:
            setattr(self, hook, lambda *arguments, hook=hook, **named: self.note(hook, *arguments, *named.values()))

    def note(self, hook, *arguments):
        self.calls.append((hook, *arguments[:-1]))
        self.logs[hook] = arguments[-1]
        if self.calls[-1] == ("on_train_batch_end", 1) and ("on_epoch_begin", 1) in self.calls:
            self.model.stop_training = True


def test_callbacks_are_called_as_a_stock_fit_calls_them_and_can_stop_it_at_any_batch(capsys):
    config = {"data": {"path": blobs(), "label": "y"}, "model": {"units": [4]}, "train": {"epochs": 5}}
    found = train(config, run_dir="run", callbacks=[ours := Diary()]).metrics
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(2, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
    x, y = keras.ops.ones((96, 1)), keras.ops.ones((96,))
    model.fit(x, y, epochs=5, validation_data=(x[:9], y[:9]), callbacks=[stock := Diary()], verbose=0)
    assert ours.calls == stock.calls
    held_out = {prefix + name for prefix in ("", "val_") for name in ("auc", "pr_auc", "precision", "recall", "f1")}
    assert {hook: set(x) - held_out for hook, x in ours.logs.items()} == {
        hook: set(x) for hook, x in stock.logs.items()
    }
    assert "val_f1" in ours.logs["on_epoch_end"]
    assert ours.logs["on_train_end"]["val_loss"] == found["epochs"][1]["validation"]["loss"]
    assert ours.logs["on_test_end"] == found["epochs"][1]["validation"]
    assert [epoch["order_digest"] is None for epoch in found["epochs"]] == [False, True]
    with pytest.raises(SystemExit, match="0"):
        main(["order", "--run", "run"])
    assert "Warning" not in capsys.readouterr().out


@pytest.mark.parametrize("append", [False, True])
def test_a_csv_log_has_each_epoch_once_after_kills(reshuffle, append):
    earlier = "epoch,accuracy,loss,val_accuracy,val_loss\r\n0,1,1,1,1\r\n1,1,1,1,1\r\n"
    Path("log.csv").write_bytes(earlier.encode())
    logger = {"name": "CSVLogger", "filename": "log.csv", "append": append}
    training = {"epochs": 6, "checkpoint_every": 9, "callbacks": [logger]}
    config = write_config(data={"path": blobs(), "label": "y"}, model={"units": []}, train=training)
    for call in (2, 6):  # before the first checkpoint, and two epochs after it
        reshuffle.train(config, fault=("SIGKILL", call), code=-signal.SIGKILL)
    reshuffle.train(config)
    assert [int(row["epoch"]) for row in read_csv("log.csv")] == [0, 1] * append + list(range(6))
