from pathlib import Path

import pytest

from reshuffle.cli import main

PIPELINES = """import tensorflow as tf
rows = tf.data.Dataset.range(100).map(lambda n: (n, n % 2))
def sound(): return rows.shuffle(100, seed=0).batch(10)
def leaking():
    mixed = rows.shuffle(100, seed=0)
    return mixed.skip(20).batch(10), mixed.take(20).batch(10)
def endless(): return rows.repeat().batch(10)
def failing(): return 1 / 0
def needy(path): return rows
def nothing(): pass
def three(): return rows, rows, rows
"""


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("sound", 0, "Read 3 epochs of 100 examples, in batches of 10.\n\nNo findings.\n"),
        ("sound --epochs 5", 0, "Read 5 epochs"),
        ("leaking", 1, "split-leak: "),
        ("endless --steps-per-epoch 10", 1, "same-order: "),
        ("failing", 2, "mine.py, line 8: ZeroDivisionError"),
        ("needy", 2, "must be callable with no arguments"),
        ("nothing", 2, "must be a tf.data.Dataset, not NoneType"),
        ("three", 2, "not 3 values"),
        ("sond", 2, 'Did you mean "sound"?'),
    ],
)
def test_the_exit_code_tells_a_finding_from_a_mistake(capsys, arguments, code, message):
    Path("mine.py").write_text(PIPELINES)
    with pytest.raises(SystemExit) as exit:
        main(["check", *f"mine.py:{arguments}".split()])
    assert exit.value.code == code
    assert message in "".join(capsys.readouterr())
