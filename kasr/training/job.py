"""A recipe, built: the model, its data and the callbacks that `kasr train` uses."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

from kasr import callbacks as kasr_callbacks
from kasr.callbacks.publishing import Upload
from kasr.data import Prepared
from kasr.errors import ExportError, Interrupted, KasrError, UsageError, some_of
from kasr.inference.loading import load_model
from kasr.io import console, storage
from kasr.io.process import usable_cores
from kasr.nn import backend
from kasr.recipe import Recipe, Train, cluster, dump_recipe
from kasr.recipe.schema import BATCH_KEYS
from kasr.runs import TRANSLATIONS, Bundle, Run, checkpoints, model_folder
from kasr.runs.staging import StagedRun
from kasr.tasks import task_of
from kasr.tasks.model_folder import new_model
from kasr.training.devices import Devices
from kasr.training.model import TrainingModel, require_usable
from kasr.training.step import make_optimizer
from kasr.training.transfer import load_into
from kasr.training.workers import Workers

PROBLEMS_SHOWN = 10


class Job:
    """What `kasr.build` returns. Building writes nothing; `fit` fills the folder of `run`."""

    def __init__(self, recipe: Recipe, data: Prepared, run: Run, reset_learning_rate: bool = False) -> None:
        self.recipe, self.run = recipe, run
        #: The reason why the run that is in its folder cannot be resumed, if there is one.
        self.refusal: UsageError | None = None
        self._data, self._reset_learning_rate = data, reset_learning_rate
        place = cluster.current()
        options = _on_cores(recipe)
        self.devices = devices = _open_devices(options, place)
        self._workers = workers = Workers(devices, place)
        if workers.many:
            settings = recipe.model_dump_json(include={"model", "train"})
            workers.require_same(recipe=settings, data=data.fingerprint())
        backend.seed_generators(recipe.train.seed)
        resuming, planned_for = workers.gather(bool(checkpoints(run.folder)), run.state.get("batch_devices", 0))[0]
        # A run keeps its batches, and so its steps, when it resumes on more or fewer devices.
        self._batch_devices = int(planned_for) if resuming and planned_for else devices.replicas
        options = _on_devices(options, devices.precision(recipe.train.precision), self._batch_devices)
        task, resolved = task_of(recipe.task), recipe.model_copy(update={**data.derived, "train": options})
        with devices.explaining_errors(), devices.scope():
            bundle = Bundle.of_recipe(resolved, data.tokenizer.blank_id)
            inference_model = new_model(bundle, data.tokenizer, precision=options.precision)
        inference_model.check()
        inference_model.trained_clips = data.clips.train["clip"]
        inference_model.training_sets = {"dev": data.dev, "test": data.test}
        network, tokens = inference_model.network, data.tokenizer.tokens
        self._print_summary(network.parameters, options.precision)
        if not resuming:
            network.load_pretrained()
        loaded = []
        if recipe.init:
            loaded = load_into(recipe.init, network, bundle.features, bool(resuming), network.model_options, tokens)
            inference_model.bundle = dataclasses.replace(bundle, origin=_origin(recipe.init.source, run))

        loader = task.batches(resolved, data.examples, inference_model, loaded)
        self.model = TrainingModel(devices, workers, inference_model, loader)
        self.model.compile(make_optimizer(options, network.trainable_weights, devices.adam))

    @property
    def fit_args(self) -> dict[str, Any]:
        """The data and length of the run, as arguments of `model.fit`."""
        loader = self.model.loader
        steps = loader.plan.steps_per_epoch
        return {"x": loader, "steps_per_epoch": steps, "epochs": -(-loader.total_steps // steps)}

    def callbacks(self) -> list[kasr_callbacks.Callback]:
        """New instances of the callbacks that the recipe asks for."""
        options, folder = self.recipe.train, self.run.folder
        monitoring: dict[str, Any] = {"monitor": options.monitor, "min_gain": options.min_gain}
        chosen = [
            kasr_callbacks.Progress(options.log_steps, options.eval_samples),
            kasr_callbacks.MetricsLog(folder, options.log_steps),
            kasr_callbacks.Report(folder),
            kasr_callbacks.Evaluate(
                report=self._data.report,
                every_steps=options.eval_steps,
                every_epochs=options.eval_epochs,
                first=options.eval_first,
            ),
            kasr_callbacks.KeepBest(
                folder, options.keep_best, options.monitor, options.average == "best", options.prefer_average
            ),
            kasr_callbacks.StopOnSignal(),
            kasr_callbacks.Checkpoint(
                folder,
                every_steps=options.checkpoint_steps,
                every_epochs=options.checkpoint_epochs,
                every_minutes=options.checkpoint_minutes,
                keep=options.keep_last,
                average=options.average == "last",
                reset_learning_rate=self._reset_learning_rate,
            ),
        ]
        if options.tensorboard:
            chosen.append(kasr_callbacks.TensorBoard(folder, options.log_steps, **dict(options.tensorboard)))
        if options.plateau:
            chosen.append(kasr_callbacks.ReduceLROnPlateau(**monitoring, **dict(options.plateau)))
        if options.early_stopping:
            chosen.append(kasr_callbacks.EarlyStopping(**monitoring, **dict(options.early_stopping)))
        if options.build_lm:
            chosen.append(kasr_callbacks.BuildLanguageModel(folder))
        if getattr(self.recipe.decode, "grammar", None) and self.recipe.decode.min_confidence is None:
            chosen.append(kasr_callbacks.CalibrateGrammar(folder))
        if self.recipe.export:
            chosen.append(kasr_callbacks.Export(folder, self.recipe.export))
        if isinstance(self.run, StagedRun):
            chosen.append(Upload(self.run))
        return chosen

    def fit(self, callbacks: Sequence[Any] = ()) -> Run:
        """Trains or resumes, exports, and scores `data.test`. A callback that stops it leaves it unfinished."""
        require_usable(callbacks)
        run, chief = self.run, self._workers.is_chief
        with contextlib.ExitStack() as stack:
            if chief:
                run.continued(self.recipe, self._reset_learning_rate)
                if self.refusal:
                    raise self.refusal
                stack.enter_context(run.locked())
            changed = self._data.changed_sets(run) if chief else set()
            if not self._workers.gather(chief and "dev" not in changed and run.is_finished_for(self.recipe))[0, 0]:
                self._train(callbacks)
            elif changed:
                console.say("Scoring the test rows as they are now.")
                storage.write_text(run.recipe_file, dump_recipe(self.recipe, run.folder))
                run.update(scores=self._test_scores())
                self._data.clips.write(run.folder)
                run.update()  # A remote run uploads the record too.
        self._workers.gather(True)  # The others wait for the chief, and so fail if it does.
        if self.model.interrupted:
            raise Interrupted(f"Stopped and saved at step {self.model.step}. Run the same command to resume.")
        return run

    def _train(self, callbacks: Sequence[Any]) -> None:
        run, model, chief = self.run, self.model, self._workers.is_chief
        if chief:
            self._record_start()
        failure = None
        try:
            model.fit(**self.fit_args, callbacks=[*self.callbacks(), *callbacks], verbose=0)
        except ExportError as error:
            failure = error  # The test score is still worth having.
        if chief and not model.interrupted and (model.stopped_early or model.step >= model.last_step):
            run.update(finished=not failure, step=model.step, scores=self._test_scores())
        if failure:
            raise ExportError(f"{failure} The trained model is intact, in {run.folder}.") from failure

    def _test_scores(self) -> dict[str, Any] | None:
        if not self._data.test:
            return None
        model = load_model(model_folder(self.run))
        model.trained_clips = self._data.clips.train["clip"]
        scores = model.evaluate(self._data.test)
        scores.save_texts(self.run.folder / TRANSLATIONS, "best")
        return scores.to_json()

    def _print_summary(self, parameters: int, precision: str) -> None:
        data, place = self._data, ", ".join(self.devices.names)
        if self._workers.many:
            place += f" of each of {self._workers.cluster.size} workers"
        if backend.NAME == "jax":
            place += " with JAX"
        if precision != "float32":
            place += f" in {precision}"
        hours = f"{data.hours:.3g} hours of data in " if data.hours else ""
        sizes = f"{parameters:,} parameters, {hours}{len(data.examples):,} utterances"
        console.say(f"Training {self.recipe.model.name} on {place}: {sizes}.")
        if not self._workers.is_chief:
            console.say(f"The chief, at {self._workers.cluster.addresses[0]}, shows the progress and keeps the run.")
        if warning := self.devices.unused_gpu_warning():
            console.warn(warning)
        for note in data.notes:
            console.say(note)
        groups = {
            f"of {data.training_rows:,} training rows skipped": data.unreadable + data.unlearnable,
            "of the rows to score cannot be spelled, and will count as errors": data.unspellable,
            "of the clips for augmentation skipped": data.bad_augmentation_files,
        }
        for what, problems in groups.items():
            if problems:
                console.warn(f"{len(problems):,} {what}:\n  " + some_of(problems, PROBLEMS_SHOWN, "\n  "))

    def _record_start(self) -> None:
        loader, before = self.model.loader, self.run.state
        fingerprint = self._data.fingerprint()
        if checkpoints(self.run.folder):
            if before["data_fingerprint"] != fingerprint:
                console.say("The run resumes with the rows that are left of its training data, in a new order.")
            if before["total_steps"] != loader.total_steps:
                console.say(_describe_lengthening(self.recipe, before["total_steps"], loader.total_steps))
        self.run.start(
            self.recipe,
            steps_per_epoch=loader.plan.steps_per_epoch,
            total_steps=loader.total_steps,
            data_fingerprint=fingerprint,
            batch_devices=self._batch_devices,
        )
        self._data.clips.write(self.run.folder)


def _origin(source: Any, run: Run) -> dict[str, Any] | None:
    """The published weights that the run descends from. A run that resumes may have outlived its source."""
    for model in (*checkpoints(run.folder)[::-1], source):
        with contextlib.suppress(KasrError):
            if origin := Bundle.read(model_folder(model)).origin:
                return origin
    return None


def _on_cores(recipe: Recipe) -> Train:
    """Where the halves of a batch keep both cores busy, threads within an operation would only be in their way."""
    options = recipe.train
    if recipe.model.halves_batches and recipe.task.name == "ctc" and usable_cores() <= 2:
        return options.model_copy(update={"op_threads": options.op_threads or 1})
    return options


def _open_devices(options: Train, place: cluster.Cluster) -> Devices:
    if backend.NAME == "jax":
        from kasr.training.jax.devices import JaxDevices

        return JaxDevices(options)
    from kasr.training.tensorflow.devices import TensorFlowDevices

    return TensorFlowDevices(options, place)


def _on_devices(options: Train, precision: str, count: int) -> Train:
    """The options for `count` devices. With `batch_per_device`, more devices replace gradient accumulation."""
    changes: dict[str, Any] = {"precision": precision}
    if options.batch_per_device:
        changes |= {key: size * count for key in BATCH_KEYS if (size := getattr(options, key))}
        changes["accumulate"] = -(-options.accumulate // count)
    return options.model_copy(update=changes)


def _describe_lengthening(recipe: Recipe, old: int, new: int) -> str:
    effect = f"The {recipe.train.schedule} schedule does not depend on that, and continues as it was."
    if recipe.train.schedule == "cosine":
        effect = f"The cosine schedule now reaches zero at step {new:,}, so the learning rate jumps to the new curve."
    return f"Training now lasts {new:,} steps instead of {old:,}. {effect}"
