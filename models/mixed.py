"""`mixed`: each kind of input is read as its own network reads it, and `tabular`'s ensemble joins them."""

from collections.abc import Sequence

import keras

from reshuffle.models import convnet, tabular, temporal, text
from reshuffle.models.parts import flat_features, joined, make_inputs, make_model, strands
from reshuffle.spec import DataSpec


def build(
    spec: DataSpec, units: Sequence[int] = (128, 128), dropout: float = 0.1, embedding: int | None = None
) -> keras.Model:
    inputs = make_inputs(spec)
    rows = list(filter(tabular.is_row_of_numbers, spec.inputs))
    sequences = strands(spec, [part for part in spec.inputs if not (part.words or part in spec.images)])
    vectors = flat_features(
        spec, inputs, embedding, leave=lambda part: part.sequential or part in spec.images or part in rows
    )
    vectors += [tabular.read(part, inputs) for part in rows]
    vectors += [text.read(part, inputs) for part in spec.inputs if part.words]
    vectors += [convnet.read(part, inputs) for part in spec.images]
    vectors += [temporal.read(strand, inputs, embedding=embedding) for strand in sequences]
    return make_model(spec, inputs, tabular.ensemble(joined(vectors), units, dropout))
