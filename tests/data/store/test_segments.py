import numpy as np
import pytest
from pyarrow import csv, parquet

from reshuffle.data.store import segments
from reshuffle.errors import UserError
from tests.data.stores import opened


def table(seed, note=lambda rng: "plain", end="\n", bad=()):
    rng = np.random.default_rng(seed)
    rows = [f"{rng.normal():.4f},{rng.choice(['é', 'b', f'c{n // 90}'])},{note(rng)},{n % 3}" for n in range(300)]
    rows = [f"{row},extra" if n in bad else row for n, row in enumerate(rows)]
    return end.join(["Sales", "", "x,kind,note,y", *rows, ""])


def both(monkeypatch, source, size, **keys):
    """Return what comes of the source when it is read whole, and in segments of about `size` bytes."""

    def read(folder):
        try:
            data = opened(path=source, label="y", records_dir=folder, **keys)
        except UserError as error:
            return str(error), 0
        return (data.features, data.labels, data.notes, data.store.fingerprint), len(data.store.record_paths)

    whole, _ = read("whole")
    monkeypatch.setattr(segments, "SEGMENT_BYTES", size)
    return whole, *read("cut")


@pytest.mark.parametrize("seed", range(6))
def test_a_csv_in_segments_is_the_same_as_whole_wherever_the_cuts_fall(monkeypatch, tmp_path, seed):
    notes = ["plain", '"a, b"', '"say ""hi"""', '"two\nlines"', '"1,b,x,2\n3,b,x,1\n"'][: 3 if seed < 3 else 5]
    text = table(seed, lambda rng: rng.choice(notes), ["\n", "\r\n"][seed % 2], bad=(5, 200, 299))
    (tmp_path / "t.csv").write_bytes(text.encode())
    whole, cut, shards = both(monkeypatch, "t.csv", 700 + 53 * seed, bad_rows="skip")
    assert cut == whole
    assert "Skipped 3 bad rows" in whole[2][-1]
    assert shards > 4 or seed >= 3


def test_an_error_names_its_line_in_the_whole_file(monkeypatch, tmp_path):
    (tmp_path / "t.csv").write_text(table(0, bad=(250,)))
    whole, cut, _ = both(monkeypatch, "t.csv", 700)
    assert cut == whole
    assert "line 254" in cut


def test_a_late_segment_can_change_the_kind_of_a_column(monkeypatch, tmp_path):
    (tmp_path / "t.csv").write_text(
        "x,y\n" + "".join(f"{n % 4 if n < 200 else 'ab'[n % 2]},{n % 2}\n" for n in range(900))
    )
    whole, cut, shards = both(monkeypatch, "t.csv", 500)
    assert (cut, cut[0]["x"][:2], shards) == (whole, ["0", "1"], 6)


def test_parquet_is_cut_between_row_groups(monkeypatch, tmp_path):
    (tmp_path / "t.csv").write_text(table(0).split("\n", 2)[2])
    parquet.write_table(csv.read_csv("t.csv"), "t.parquet", row_group_size=100)
    whole, cut, shards = both(monkeypatch, "t.parquet", 500)
    assert (cut, shards) == (whole, 3)
