"""One training step, the same on every backend and any number of devices."""

from functools import partial
from typing import Any

import keras
from keras import ops

from reshuffle.config import Config
from reshuffle.keras_compat import all_layers
from reshuffle.models.augmentation import build_augmentation
from reshuffle.models.layers import with_logits, with_members
from reshuffle.models.registry import reset_state, state_variables
from reshuffle.spec import DataSpec
from reshuffle.training.backends.engine import Batch, Engine
from reshuffle.training.objective import Objective, RunningScores
from reshuffle.training.pixels import with_float_pixels


class TrainingStep:
    """The engine compiles a loop over this, so its Python runs only while it is traced."""

    def __init__(
        self, model: keras.Model, spec: DataSpec, objective: Objective, engine: Engine, config: Config
    ) -> None:
        self.model, self._spec, self._objective, self._engine = model, spec, objective, engine
        self._augmentation = build_augmentation(spec, config.model, config.seed)
        network, self._gives_logits = with_logits(model, spec)
        network, self._members = with_members(network)
        self._network = engine.accelerated(network, config.model, spec)
        self.scores = RunningScores(objective, extra=model.metrics)

        before = [self._augmentation] if self._augmentation else []
        self.layers = [layer for part in (*before, self._network) for layer in all_layers(part)]
        self.groups = {
            "augment": [variable for part in before for variable in part.variables],
            "model": model.variables,
            "carried": state_variables(model),
            "optimizer": model.optimizer.variables,
            "scores": self.scores.variables,
        }
        self.variables = [variable for group in self.groups.values() for variable in group]

    def __call__(self, batch: Batch) -> None:
        engine, optimizer, weights = self._engine, self.model.optimizer, self.model.trainable_variables
        reset_state(self.model, batch.keep)
        inputs = with_float_pixels(batch.inputs)
        inputs = self._augmentation(inputs, training=True) if self._augmentation else inputs
        batch = _for_each_member(batch, self._members) if self._members > 1 else batch

        def forward() -> tuple[Any, Any]:
            given = self._spec.by_target(engine.in_parts(partial(self._network, training=True), inputs))
            outputs, logits = self._objective.outputs_and_logits(given, self._gives_logits)
            losses = self._objective.losses(batch.labels, outputs, logits)
            loss = sum(ops.sum(losses[name] * batch.loss_weights[name]) for name in losses)
            loss += sum(ops.sum(ops.cast(penalty, "float32")) / engine.replicas for penalty in self._network.losses)
            return optimizer.scale_loss(loss), (outputs, losses)

        gradients, (outputs, losses) = engine.gradients(forward, weights, self.variables)
        engine.apply(optimizer, gradients, weights)
        self.scores.update(batch.labels, outputs, losses, batch.score_weights)

    def results(self) -> dict[str, Any]:
        return self.scores.results()


def _for_each_member(batch: Batch, members: int) -> Batch:
    """Return the batch with its labels repeated for each member of an ensemble, and their weights shared out."""
    labels, in_scores, in_loss = keras.tree.map_structure(
        lambda values: ops.repeat(values, members, axis=0), (batch.labels, batch.score_weights, batch.loss_weights)
    )
    in_loss = {name: weights / members for name, weights in in_loss.items()}
    return batch._replace(labels=labels, score_weights=in_scores, loss_weights=in_loss)
