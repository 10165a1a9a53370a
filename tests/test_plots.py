import io

import pytest

from reshuffle.plots import drawing, legible

UNASSIGNED = "\u0378"  # so no font has it


def test_japanese_has_a_font_on_any_machine_and_what_has_none_is_escaped():
    text, font = legible("猫 ねこ cat…")
    assert (text, font.endswith("ipaexg.ttf")) == ("猫 ねこ cat…", True)
    assert legible("café")[0] == "café"
    assert legible(f"a{UNASSIGNED}")[0] == r"a\u0378"


@pytest.mark.filterwarnings("error:Glyph")
def test_no_text_in_a_figure_lacks_a_glyph():
    labels = ["猫", UNASSIGNED, "plain", "$x^$"]
    with drawing(4, 4, io.BytesIO()) as figure:
        axes = figure.subplots()
        axes.barh(labels, range(4), label="犬")
        axes.set_xticks(range(4), labels, rotation=90)
        axes.set(title="混同\n行列", xlabel=UNASSIGNED)
        axes.legend()
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["猫", r"\u0378", "plain", "$x^$"]
