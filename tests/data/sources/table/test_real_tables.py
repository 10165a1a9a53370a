import pytest

HEADERLESS = {"header": False, "label": -1}
OCCUPANCY = {"label": "Occupancy", "sequence": {"time": "date", "window": 16}}
ETT = {"label": "OT", "task": "regression", "sequence": {"time": "date", "window": 24, "horizon": 1}}
VOWELS = {"label": "label", "sequence": {"id": "seq_id", "time": "step"}}
BANKING = {"label": "category", "text": "text"}


@pytest.mark.parametrize(
    ("name", "keys", "rows", "test_rows", "classes", "shapes"),
    [
        ("tables/adult-train.csv", HEADERLESS, 32_561, 16_281, 2, {"numbers": (6,), "categories": (8,)}),
        (
            "tables/penguins-raw.csv",
            {"label": "species"},
            344,
            None,
            3,
            {"numbers": (6,), "categories": (8,), "Date_Egg": (1,)},
        ),
        ("tables/winequality-red.csv", HEADERLESS, 1_599, None, 6, {"numbers": (11,)}),
        ("tables/mnist_5k.csv.gz", HEADERLESS, 5_000, None, 10, {"numbers": (784,)}),
        ("series/occupancy-train.txt", OCCUPANCY, 8_143, 2_665, 2, {"numbers": (5,)}),
        ("series/ETTh1.csv", ETT, 17_420, None, 0, {"numbers": (7,)}),
        ("series/vowels-train.csv", VOWELS, 4_274, 5_687, 9, {"numbers": (12,)}),
        ("text/banking77-train.csv", BANKING, 10_003, 3_080, 77, {"tokens": ()}),
        ("tfrecords/ydf_toy/toy.csv", {"label": "Cat_1"}, 4, None, 3, {"numbers": (5,), "categories": (3,)}),
    ],
)
def test_a_real_table_loads_whole(load, real_data, name, keys, rows, test_rows, classes, shapes):
    table = load(real_data / name, **keys)
    assert (len(table.store), len(table.classes)) == (rows, classes)
    assert {field.name: field.shape for field in table.inputs} == shapes
    if test_rows:
        assert len(load(real_data / name.replace("train", "test"), like=table, **keys).store) == test_rows


def test_the_penguin_counter_that_restarts_with_each_species_is_left_out(load, real_data):
    table = load(real_data / "tables/penguins-raw.csv", label="Species")
    assert set(table.left_out) == {"Sample Number"}
    assert table.features["Body Mass (g)"][:4] == [3750, 3800, 3250, None]


def test_occupancy_columns_stand_under_their_own_names(load, real_data):
    table = load(real_data / "series/occupancy-train.txt", **OCCUPANCY)
    assert (table.features["Light"][0], table.features["CO2"][0]) == (426, 721.25)
    assert table.key("time") == sorted(set(table.key("time")))


@pytest.mark.parametrize(("part", "sequences"), [("train", 270), ("test", 370)])
def test_every_vowel_sequence_has_its_own_id(load, real_data, part, sequences):
    assert len(set(load(real_data / f"series/vowels-{part}.csv", **VOWELS).key("id"))) == sequences
