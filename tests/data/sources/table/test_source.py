import pytest

from reshuffle.errors import UserError

TRAIN = "id,a,b,y\n1,5,red,cat\n2,3,blue,dog\n"


def test_files_are_matched_by_column_name(load):
    table = load({"1.csv": TRAIN, "2.tsv": "Y\tB\tA\tid\tnew\nemu\tred\t9\t3\tx\n", "README.txt": "Pets"})
    assert table.features == {"a": [5, 3, 9], "b": ["red", "blue", "red"]}
    assert table.labels == ["cat", "dog", "emu"]
    assert table.store.file_starts.tolist() == [0, 2, 3]
    assert table.notes == ["Ignored the columns that the first file lacks: new."]


def test_a_file_that_does_not_match_is_named(load):
    with pytest.raises(UserError, match=r'2\.csv: no column "b" \(the first file has it\)'):
        load({"1.csv": TRAIN, "2.csv": "id,a,y\n3,1,cat\n"})
    with pytest.raises(UserError, match=r"2\.csv: rows have 3 fields, but the training files have 2"):
        load({"1.csv": "1,0\n", "2.csv": "1,2,0\n"}, header=False, label=-1)
    with pytest.raises(UserError, match=r"2\.csv, line 3: .*label is missing"):
        load({"1.csv": TRAIN, "2.csv": TRAIN.replace("dog", "")})


def test_empty_files_among_others_are_reported(load):
    table = load({"0.csv": "", "1.csv": TRAIN, "2.csv": "id,a,b,y\n"})
    assert table.labels == ["cat", "dog"]
    assert table.notes == ["0.csv: holds no rows.", "2.csv: holds no rows."]


def test_ids_and_groups_have_one_code_across_files(load):
    keys = {"sequence": {"id": "s"}, "split": {"group": "g"}}
    table = load({"1.csv": "s,g,a,y\n01,p,5,0\n1,q,3,0\n", "2.csv": "s,g,a,y\n1,p,4,0\n"}, **keys)
    assert (table.key("id"), table.key("group"), list(table.features)) == ([0, 1, 1], [0, 1, 0], ["a"])
    with pytest.raises(UserError, match='line 3: column "s" is empty'):
        load("s,g,a,y\n1,p,5,0\n,p,3,0\n", **keys)


def test_later_files_are_matched_by_name_and_keep_their_categories(load):
    table = load("Y,B,A\nemu,7,\ndog,blue,\n", like=load(TRAIN))
    assert table.features == {"a": [None, None], "b": ["7", "blue"]}
    assert table.labels == ["emu", "dog"]


def test_later_files_keep_the_training_kinds(load):
    with pytest.raises(UserError, match=r'line 2: column "a" holds "big".*not a number'):
        load("a,b,y\nbig,red,cat\n", like=load(TRAIN))


def test_later_files_need_no_group(load):
    keys = {"split": {"group": "b"}}
    assert load("a,y\n1,cat\n", like=load(TRAIN, **keys), **keys).features == {"a": [1]}


def test_a_short_later_file_takes_the_training_decimal_mark(load):
    assert load("a;y\n1,250;k\n", like=load("a;y\n0,5;k\n")).features == {"a": [1.25]}


@pytest.mark.parametrize("text", ["b,a\nred,1\n", "b,y,a\nred,,1\n", "Title\nb,y,a\nred,emu,1\n"])
def test_files_to_predict_need_no_label(load, text):
    table = load(text, like=load(TRAIN), labelled=False)
    assert (table.features, table.labels) == ({"a": [1], "b": ["red"]}, None)


@pytest.mark.parametrize("text", ["1,red\n", "1,cat,red\n", "1,,red\n"])
def test_a_headerless_file_to_predict_may_be_one_column_short(load, text):
    keys = {"header": False, "label": 1}
    table = load(text, like=load("5,cat,red\n", **keys), labelled=False, **keys)
    assert table.features == {"0": [1], "2": ["red"]}


def test_a_label_that_is_a_feature_is_needed_to_predict(load):
    keys = {"sequence": {"horizon": 1}}
    with pytest.raises(UserError, match='no column "y"'):
        load("a,b\n1,red\n", like=load(TRAIN, **keys), labelled=False, **keys)
