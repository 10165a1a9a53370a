import subprocess
import sys
from pathlib import Path

import pytest

from reshuffle.config import load_config
from reshuffle.errors import UserError
from tests.tools import CONFIGS

BASE = "data: {path: t.csv, label: y}\n"


def load(text=BASE, *overrides):
    Path("sub").mkdir(exist_ok=True)
    Path("sub/c.yaml").write_text(text)
    return load_config(Path("sub/c.yaml"), overrides)


def test_numbers_are_numbers_and_words_stay_words():
    config = load(
        "data: {path: t.csv, label: no, categorical: [yes, 010, 7, 2024-01-01]}\ntrain: {learning_rate: 1e-3}"
    )
    assert (config.data.label, config.data.categorical) == ("no", ("yes", "010", "7", "2024-01-01"))
    assert config.train.learning_rate == 0.001


def test_paths_follow_the_file_that_they_are_written_in():
    config = load(BASE + "model: {name: 'm.py:build'}", "data.test_path=*.csv")
    assert config.data.path == (Path("sub/t.csv").resolve(),)
    assert config.model.file == Path("sub/m.py").resolve()
    assert (config.data.test_path, config.data.records_dir) == (
        (Path("*.csv").resolve(),),
        Path("records").resolve(),
    )


def test_set_reaches_any_key():
    config = load(
        BASE + "train: {optimizer: sgd}",
        "data.sequence.window=4",
        "model.units=[3, 2]",
        "train.optimizer.momentum=0.9",
    )
    assert (config.data.sequence.window, config.model.units) == (4, (3, 2))
    assert (config.train.optimizer.name, config.train.optimizer.arguments) == ("sgd", {"momentum": 0.9})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("data.shufle=none", 'sub/c.yaml: data.shufle: unknown key. Did you mean "shuffle"?'),
        ("data.batch_size=0", "data.batch_size: should be greater than 0, but is 0"),
        ("data.batch_size=true", "data.batch_size: should be a number"),
        ("data.shuffle=random", "data.shuffle: should be 'examples', "),
        ("data.label=null", "data.label: is required"),
        ("data.image_size=[8,8]", "data.image_size: does not apply to format: table"),
        ("data.format=arrays data.header=false", "data.header: does not apply to format: arrays"),
        ("data.shuffle=none data.buffer_size=5", "data.buffer_size: does not apply"),
        ("model.bidirectional=true", "model.bidirectional: does not apply to auto"),
        ("model.name=lsmt", 'Did you mean "lstm"?'),
        ("model.name=lstm", "Add data.sequence"),
        ("data.features=[y]", "would see its own answer"),
        ("data.split.validation=0.6 data.split.test=0.4", "nothing to train on"),
        ("data.shuffle=stateful data.sequence.window=4 data.sequence.stride=1", "must equal the window (4)"),
        ("data.sequence.window=4 model.name=gru model.stateful=true", "State can be carried only"),
        (
            "data.sequence={window:\t4,horizon:\t1,labels:\teach} model.name=gru model.bidirectional=true",
            "would read the very rows that it is to forecast",
        ),
        ("train.backend=jax train.strategy=multi_worker", "JAX runs on one machine"),
        ("nonsense", 'must have the form "a.b=value"'),
    ],
)
def test_a_wrong_key_is_named_with_its_rule(overrides, message):
    with pytest.raises(UserError) as caught:
        load(BASE, *(override.replace("\t", " ") for override in overrides.split(" ")))
    assert message in str(caught.value)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(25))
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}, *a{n}]}}\n" for n in range(25))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "seed: 1\nseed: 2", 'line 3: the key "seed" is given twice'),
        ("data: [", "line 1"),
        ("data:\n\tpath: t.csv", "Line 2 has a tab: use plain spaces"),
        ("seed:\xa01\n" + BASE, "Line 1 has a non-breaking or wide space"),
        ("", "is not a config"),
        ("data: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        ("data: " + "[" * 5000, "past the limit"),
        ("data: &a [*a]", "past the limit"),
        (BOMB, "past the limit"),
        (MERGE_BOMB, "past the limit"),
    ],
    ids=lambda value: value[:12],
)
def test_bad_yaml_is_refused_quickly(text, message):
    with pytest.raises(UserError, match=message):
        load(text)


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.stem)
def test_a_resolved_config_reads_back_the_same(path):
    config = load_config(path, ["data.categorical=['1e3', 'no', 'null']"])
    assert load(config.as_yaml()) == config


def test_a_mistake_exits_with_2_before_anything_heavy_loads():
    Path("c.yaml").write_text(BASE + "trian: {}")
    command = [sys.executable, "-X", "importtime", CONFIGS.parent / "train.py", "--config", "c.yaml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.endswith('c.yaml: trian: unknown key. Did you mean "train"?\n')
    assert not any(word in done.stderr for word in ("Traceback", "tensorflow", "numpy"))


def test_set_takes_patterns_marks_and_odd_paths_as_they_are_typed():
    config = load(BASE, "data.date_format=%d/%m/%Y", r"data.separator=\t", "data.decimal=,", "data.path=~nobody0/a")
    assert (config.data.date_format, config.data.separator, config.data.decimal) == ("%d/%m/%Y", "\t", ",")
    assert config.data.path == (Path("~nobody0/a").resolve(),)
