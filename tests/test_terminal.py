from reshuffle.terminal import tabulate


def test_a_table_is_aligned_and_its_cells_stay_whole_text():
    long = "x" * 300
    rows = [["", "猫", long], ["[b]a[/b] :cat:", "1", ""], ["\x1b\nb", "22222", "3"]]
    assert tabulate(rows).splitlines() == [
        f"                   猫  {long}",
        "[b]a[/b] :cat:      1",
        rf"\x1b b          22222  {'3':>300}",
    ]
