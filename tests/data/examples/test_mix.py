import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from reshuffle import DataModule
from reshuffle.cli.order import order
from reshuffle.errors import UserError
from reshuffle.monitoring.audit.recorder import OrderRecorder
from reshuffle.monitoring.audit.replay import Replay
from reshuffle.summary import summarise
from reshuffle.training.run_folder import fingerprints
from tests.tools import flat, ids_of, module, walks, write_config, write_csv

WHOLE = {"split": {"validation": 0}}


def table(path, count, label):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return write_csv(path, x=np.random.default_rng([count, *path.encode()]).random(count).round(6), y=[label] * count)


@pytest.fixture
def pair():
    return {"path": [table("b.csv", 40, "b"), table("a.csv", 360, "a")], "mix": [3, 1], "batch_size": 8}


def fed_labels(data, epoch=0):
    return [Counter(data.classes[label] for label in batch.labels) for batch in data.batches("train", epoch)]


def test_weights_follow_the_entries_however_their_files_are_sorted():
    for name, count in {"d/1-p.csv": 30, "d/2-q.csv": 5, "d/3-p.csv": 45, "d/4-q.csv": 10, "c/r.csv": 10}.items():
        table(name, count, name[-5])
    Path("d/0-q.csv").write_text("x,y\n1,q,too long\n0.5,\n")
    data = module(path=["d/*-q.csv", "c", "d/*-p.csv"], mix=[2, 1, 1], batch_size=20, bad_rows="skip", **WHOLE)
    assert fed_labels(data) == [{"q": 10, "r": 5, "p": 5}] * 5
    assert (data.mix.names, data.mix.counts.tolist()) == (("d/*-q.csv", "c", "d/*-p.csv"), [15, 10, 75])
    assert len(set(flat(flat(ids_of(data, epoch=epoch)) for epoch in range(3)))) == 100


def test_a_mix_leaves_the_split_alone_and_feeds_no_held_out_example(pair):
    data, plain = module(**pair), module(**pair | {"mix": None})
    assert ids_of(data, "validation") == ids_of(plain, "validation")
    assert set(flat(flat(ids_of(data, epoch=epoch)) for epoch in range(4))) == set(flat(ids_of(plain)))
    assert "Mix b.csv: 75% of each epoch: 7.50 passes over its 32 examples" in summarise(data)
    assert fed_labels(module(**pair | {"mix": [0, 1]})) == [{"a": 8}] * 40


@pytest.mark.parametrize("sequence", [{"window": 3}, {}])
def test_windows_and_sequences_are_shared_out_and_not_sorted_by_length(sequence):
    path = [walks("long.csv", range(20, 60)), walks("short.csv", [3, 4] * 4)]
    data = module(path=path, mix=[1, 1], sequence={"id": "id", "time": "t", **sequence}, batch_size=4, **WHOLE)
    assert {sum(row >= sum(range(20, 60)) for row in batch) for batch in ids_of(data)[:-1]} == {2}


def test_folders_of_arrays_and_frames_are_sources_too():
    frames = [{"x": np.arange(count) / 7, "y": np.full(count, name)} for name, count in {"p": 4, "q": 12}.items()]
    for name, frame in zip("pq", frames, strict=True):
        Path(name).mkdir()
        for column, values in frame.items():
            np.save(f"{name}/{column}.npy", values)
    keys = {"mix": [3, 1], "batch_size": 4, "label": "y", **WHOLE}
    for data in module(format="arrays", path=["p", "q"], **keys), DataModule.from_config({"data": keys}, data=frames):
        assert fed_labels(data) == [{"p": 3, "q": 1}] * 4


@pytest.mark.parametrize("mix", [None, [1, 1]])
def test_the_held_out_folders_of_every_source_are_never_trained_on(mix):
    for name, count in {"p/train": 30, "p/test": 4, "q/train": 10, "q/test": 3, "q/val": 2}.items():
        table(f"{name}/rows.csv", count, name[0])
    data = module(path=["p", "q"], mix=mix)
    assert [data.size(split) for split in ("train", "validation", "test")] == [40, 2, 7]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"mix": [1]}, "data.path, which has 2, but gives 1"),
        ({"mix": [0, 0]}, "needs a weight above 0"),
        ({"mix": [1, -1]}, "data.mix"),
        ({"shuffle": "blocks"}, "cannot be used with shuffle: blocks"),
        ({"buffer_size": 9}, "buffer_size: does not apply with data.mix"),
        ({"path": ["a.csv", "*.csv"]}, "a.csv belongs to two entries"),
        ({"split": {"method": "time"}}, "b.csv has a weight, but no training example"),
    ],
)
def test_a_mix_that_cannot_be_kept_is_refused(pair, keys, words):
    with pytest.raises(UserError, match=words):
        module(**pair | keys)


def test_class_weights_are_not_counted_from_a_split_that_is_fed_otherwise(pair):
    with pytest.raises(UserError, match="other proportions"):
        DataModule.from_config({"data": pair | {"label": "y"}, "train": {"class_weight": "balanced"}})


def test_a_run_notices_that_its_sources_have_changed_places():
    path = [table("a.csv", 20, "a"), table("b.csv", 20, "b")]
    assert fingerprints(module(path=path, mix=[3, 1])) != fingerprints(module(path=path[::-1], mix=[3, 1]))


def test_order_shows_the_mix_that_is_fed_and_finds_no_fault(pair, capsys):
    config = Path(write_config(data=pair | {"label": "y"}))
    order(config=config, epochs=3)
    shown = capsys.readouterr().out
    assert all(words in shown for words in ("a.csv: 25%", "240 + 80", "No problems", "Each source had its share"))
    order(config=config, epochs=2, as_json=True)
    listed = [json.loads(line)["ids"] for line in capsys.readouterr().out.splitlines()]
    assert listed == ids_of(module(**pair)) + ids_of(module(**pair), epoch=1)


def test_the_audit_finds_a_source_without_its_share_across_a_resume(pair):
    population, plain = Replay.of_split(module(**pair)).population, Replay.of_split(module(**pair | {"mix": None}))
    first, second = OrderRecorder(population, 8, 40), OrderRecorder(population, 8, 40)
    first.add(*plain.batches(0, 0, 15))
    second.restore(first.state())
    second.add(*plain.batches(0, 15))
    assert second.finish(None).audit.problems[0] == "b.csv gave 32 examples, but its share is 240."


def test_the_audit_does_not_take_the_even_turns_of_a_mix_for_unmixed_batches():
    for name in "ab":
        np.savez(name, x=np.random.default_rng(ord(name)).random(20_000), y=np.full(20_000, name))
    data = module(format="arrays", path=["a.npz", "b.npz"], mix=[1, 1.0002], batch_size=512, **WHOLE)
    assert Replay.of_split(data).audit(0, None).audit.mixing > 0.95
