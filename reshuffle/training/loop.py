"""The training loop."""

import math
from time import perf_counter
from typing import Any

from reshuffle.config import Config
from reshuffle.data.module import DataModule
from reshuffle.data.orders.base import Order
from reshuffle.errors import UserError
from reshuffle.monitoring.audit.population import Population
from reshuffle.monitoring.audit.recorder import OrderRecorder
from reshuffle.monitoring.audit.report import EpochOrder
from reshuffle.training.backends import Engine
from reshuffle.training.callbacks import callback_state, make_callbacks, restore_callbacks
from reshuffle.training.checkpoints import Checkpoints, Progress
from reshuffle.training.display import Display
from reshuffle.training.learner import Learner
from reshuffle.training.results import Results, Scores
from reshuffle.training.run_folder import Identity, RunFolder
from reshuffle.training.scoring import Scorer
from reshuffle.training.signals import Interrupted, StopRequest

CHECKPOINT_SECONDS = 30
_CHECKPOINT_SHARE = 0.02  # of the time, at most, however large the model


class Training:
    """One process's part in a run. Every worker takes every step; only the first writes."""

    def __init__(self, config: Config, data: DataModule, engine: Engine, folder: RunFolder, identity: Identity) -> None:
        self._config, self._data, self._engine, self._folder = config, data, engine, folder
        self.learner = Learner(config, data, engine, identity.schedule_epochs)
        self._scorer = Scorer(engine, data.spec, config.model, data.preprocessing, config.seed)
        self._population = Population(data.splits["train"].labels, data.classes, config.data.shuffle)
        self._checkpoints = Checkpoints(folder.checkpoints)
        self.progress, self._saved = self._checkpoints.load() or (Progress(), {})
        self._previous = EpochOrder.from_state(self._saved["previous"]) if "previous" in self._saved else None
        if self._saved:
            state = self._saved["variables"]
            if "0" in state:
                names = self.learner.version_1_names()
                state = {name: value for name, value in zip(names, state.values(), strict=True) if name}
            self.learner.restore(state)
        writes = engine.cluster.rank == 0
        steps = data.order("train").steps
        self._callbacks = make_callbacks(
            config.train, self.learner.model, steps, writes=writes, resumed=bool(self._saved)
        )
        self._results = None
        if writes:
            folder.begin(identity, config, data.preprocessing)
            self._results = Results(folder, config, data, self._population)
        self._next_checkpoint = perf_counter() + CHECKPOINT_SECONDS

    def run(self, display: Display, stop: StopRequest) -> dict[str, Any] | None:
        """Train to the end, and return what `metrics.json` holds if this worker writes it."""
        self.learner.model.stop_training = False
        self._callbacks.on_train_begin()
        restore_callbacks(self._callbacks, self._saved.get("callbacks", {}))
        while self.progress.epoch < self._config.train.epochs and not self.progress.stopped:
            order = self._data.order("train", self.progress.epoch)
            recorder = OrderRecorder(self._population, order.width, order.steps)
            if self.progress.step:
                recorder.restore(self._saved["recorder"])
            else:
                self.learner.reset_scores()
                self._callbacks.on_epoch_begin(self.progress.epoch)
            self._train_epoch(order, recorder, display, stop)
            self._end_epoch(recorder, display)
        self._checkpoint()
        digest = self.learner.weights_digest()
        self._callbacks.on_train_end()
        if not self._results:
            return None
        if "test" in self._data.splits:
            self._scorer.model.load_weights(self._folder.model_path)
            self._results.write(test=self._score("test"))
        self._results.write(weights_digest=digest)
        return self._results.metrics

    def _train_epoch(self, order: Order, recorder: OrderRecorder, display: Display, stop: StopRequest) -> None:
        every = self._config.train.checkpoint_every
        began = perf_counter() - self.progress.seconds
        for fed, staged in self.learner.chunks(order, self.progress.step):
            done = 0
            while done < len(fed.slots):
                taken = self.progress.steps_taken
                count = min(len(fed.slots) - done, every - taken % every if every else len(fed.slots))
                self._callbacks.on_train_batch_begin(self.progress.step)
                scores = self.learner.train(staged, done, done + count)
                self._refuse_nan(scores, f"by step {self.progress.step + count - 1}")
                recorder.add(fed.part(done, done + count))
                done += count
                self._update(
                    step=fed.first_step + done,
                    steps_taken=taken + count,
                    scores=scores,
                    seconds=perf_counter() - began,
                )
                self._callbacks.on_train_batch_end(self.progress.step - 1, scores)
                display.advance(self.progress, order.steps)

                due = (taken + count) % every == 0 if every else perf_counter() > self._next_checkpoint
                due, stopping = self._engine.anyone(due, stop.signal is not None)
                if due or stopping:
                    self._checkpoint(recorder)
                if stopping:
                    raise Interrupted(stop.signal, f"epoch {self.progress.epoch}, step {self.progress.step}")

    def _end_epoch(self, recorder: OrderRecorder, display: Display) -> None:
        progress, learner = self.progress, self.learner
        began = perf_counter()
        order = self._previous = recorder.finish(self._previous)
        seconds = progress.seconds + perf_counter() - began
        learner.copy_weights_to(self._scorer.model)
        validation = None
        if "validation" in self._data.splits:
            validation = self._score("validation")
            self._refuse_nan(validation, "in validation")
        if self._results:
            rate = learner.learning_rate
            self._results.add_epoch(progress.epoch, progress.scores, validation, order, seconds, rate)
            self._results.keep_if_best(progress.epoch, validation, self._scorer.model, learner.objective)
            self._results.write(weights_digest=learner.weights_digest())
        display.epoch(progress, validation, order, seconds)
        logs = progress.scores | {f"val_{name}": score for name, score in (validation or {}).items()}
        self._callbacks.on_epoch_end(progress.epoch, logs)
        self._react(learner.objective.monitored(validation or progress.scores))
        self._update(epoch=progress.epoch + 1, step=0, seconds=0, scores={})

    def _score(self, split: str) -> Scores:
        return self._scorer.scores(self._scorer.outputs(self._data.splits[split]), self.learner.objective)

    def _react(self, monitored: float) -> None:
        """Lower the learning rate or stop, if the run has gone long enough with no new best."""
        train, progress, model = self._config.train, self.progress, self.learner.model
        if progress.best is None or monitored < progress.best:
            self._update(best=monitored, since_best=0, since_decay=0)
        else:
            self._update(since_best=progress.since_best + 1, since_decay=progress.since_decay + 1)
        if train.schedule.name == "plateau" and self.progress.since_decay >= train.schedule.patience:
            rate = self.learner.learning_rate * train.schedule.factor
            model.optimizer.learning_rate = max(rate, train.schedule.floor)
            self._update(since_decay=0)
        stopping = bool(model.stop_training) or self.progress.since_best >= (train.patience or math.inf)
        self._update(stopped=self._engine.anyone(stopping, False)[0])

    def _checkpoint(self, recorder: OrderRecorder | None = None) -> None:
        began = perf_counter()
        groups = {
            "variables": self.learner.state(),
            "callbacks": callback_state(self._callbacks),
            "recorder": recorder.state() if recorder else {},
            "previous": self._previous.state() if self._previous else {},
        }
        if self._results:
            self._checkpoints.save(self.progress, groups)
        now = perf_counter()
        self._next_checkpoint = now + max(CHECKPOINT_SECONDS, (now - began) / _CHECKPOINT_SHARE)

    def _refuse_nan(self, scores: Scores, when: str) -> None:
        if not math.isfinite(scores["loss"]):
            raise UserError(
                f"The loss became {scores['loss']} (NaN or infinite) in epoch {self.progress.epoch}, {when}. Lower "
                f"train.learning_rate, which is {self._config.train.learning_rate:g}, or set train.clip_norm."
            )

    def _update(self, **changes: Any) -> None:
        self.progress = self.progress.model_copy(update=changes)
