import numpy as np
import pytest

from reshuffle.data.config import OrderConfig
from reshuffle.data.orders import range_order
from reshuffle.monitoring.audit.population import Population
from reshuffle.monitoring.audit.replay import Replay
from reshuffle.monitoring.audit.verdict import judge_run

SORTED = (np.arange(1000) // 500).astype("float32")
MIXED = np.random.default_rng(0).permutation(SORTED)


@pytest.mark.parametrize(
    ("labels", "settings", "level", "said", "unsaid"),
    [
        (SORTED, {}, "good", "The order changed every epoch. Batches were well mixed.", "buffer_size"),
        (SORTED, {"buffer_size": 1000}, "good", "Each example came once", "buffer_size"),
        (SORTED, {"drop_remainder": True}, "good", "left out 8 per epoch", "Each example came once"),
        (SORTED, {"buffer_size": 100}, "problem", "buffer_size is 100: remove it.", "bucket_by_length"),
        (SORTED, {"shuffle": "none"}, "problem", "shuffle: none keeps it so", "buffer_size"),
        (MIXED, {"buffer_size": 10}, "remark", "buffer_size is 10: remove it.", "badly"),
        (MIXED, {"buffer_size": 1}, "problem", "same as in the epoch before. buffer_size is 1:", "badly"),
        (MIXED, {"shuffle": "none"}, "remark", "the same order, because shuffle is none", "changed"),
        (MIXED, {"shuffle": "batches"}, "remark", "share a batch in every epoch", "badly"),
        (SORTED * 0, {}, "good", "The order changed", "mixed"),
    ],
)
def test_a_verdict_names_the_setting_and_claims_only_what_was_measured(labels, settings, level, said, unsaid):
    config, order, audits = OrderConfig(batch_size=32, **settings), None, {}
    population = Population(len(labels), labels.take, ["a", "b"], config.shuffle, config.buffer_size)
    replay = Replay(population, lambda epoch: range_order(1000, config, 0, epoch))
    for epoch in range(3):
        order = replay.audit(epoch, order)
        audits[epoch] = order.audit
    verdict = judge_run(audits, config.shuffle, config.buffer_size)
    assert (verdict.level, said in verdict.text, unsaid in verdict.text) == (level, True, False), verdict
