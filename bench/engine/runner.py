"""A run: train what is missing, predict on the unlabelled rows, measure what is missing, export the result files."""

import threading
from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from ...reports import Results
from ...reports.result_files import EARLIER
from ...zoo.support.names import counted
from ...zoo.support.user_code import UserFile, check_compatible
from ..messages import say
from ..model_sets.model_set import ModelSet
from ..outcome import OnResults, Outcome
from ..settings import Settings
from ..store.export import export
from ..store.finding import find_folder
from ..store.folders import UNLABELLED, Folder, ModelInfo
from ..store.records import Record, Value
from ..store.store import Store
from ..store.upgrade import recover, upgrade_store
from .backends import RunJobs, backend
from .columns import Request
from .jobs import Plan, Planner, Step
from .peers import Peers
from .progress import progress_bar
from .revisions import at_current_revision, at_new_revision, is_repeated, models_to_check
from .tasks import Probe, versions
from .time_estimates import advice
from .workers import Failure

_SECONDS_WORTH_ANNOUNCING = 60


@contextmanager
def open_runner(store: Store, settings: Settings) -> Generator["Runner"]:
    """It holds the store's lock and its workers until it is left."""
    with store.locked(say), backend(settings) as run_jobs:
        upgrade_store(store)
        yield Runner(store, settings, run_jobs)


class Runner:
    def __init__(self, store: Store, settings: Settings, run_jobs: RunJobs) -> None:
        self.store, self._settings, self._run_jobs = store, settings, run_jobs
        self.outcome = Outcome()

    def run(
        self,
        model_sets: list[ModelSet],
        columns: list[Request],
        plugins: list[UserFile],
        on_results: OnResults | None = None,
        subfolder: str = "",
    ) -> Outcome:
        """Result files go to a folder for each model set, under `subfolder` of the output folder."""
        self.outcome = Outcome(measures=[column.name for column in columns])
        planners = [Planner(model_set, self.store, self._settings, plugins) for model_set in model_sets]
        folders = [open_folder(self.store, model_set, plugins, subfolder) for model_set in model_sets]
        columns = self._revised(planners, folders, columns)
        for planner, folder, unfinished in zip(planners, folders, self._unfinished(planners, columns), strict=True):
            models = self._train(planner, unfinished)
            peers = self._predict(planner, models, columns)
            self._measure(planner, models, peers.keyed(columns), peers, folder)
            results = export(self.store, folder, say)

            self.store.clear_scratch()
            self.outcome.results.append(results)
            self.outcome.failures += _failures(results, self.outcome.measures)
            if on_results:
                on_results(results, self.outcome.measures)
        return self.outcome

    def _revised(self, planners: list[Planner], folders: list[Folder], columns: list[Request]) -> list[Request]:
        """Compute some stored values of each plugin again. If one differs, none of its values holds."""
        columns, changed = [at_current_revision(self.store, column) for column in columns], set()

        def compare(step: Step, again: Record) -> None:
            assert isinstance(again, Value)
            if not is_repeated(self.store.history(step.model.id).values[again.weights, again.key, again.given], again):
                changed.add(again.measure)

        plans = []
        plugins = list({column.key: column for column in columns if not column.function.built_in}.values())
        for planner, folder in zip(planners, folders, strict=True) if plugins else ():
            peers = Peers(planner.model_set.models, self.store)
            has_outputs = all(map(self.store.has_outputs, peers.outputs.values()))
            for column in peers.keyed([one for one in plugins if has_outputs or UNLABELLED not in one.needs]):
                candidates = models_to_check(self.store, planner.model_set.models, column)
                # A model that returns to the set has missed the checks of the runs in between.
                absent = {model.id for model in folder.former}
                checked = [model for model in candidates if model.id in absent and not planner.needs_training(model)]
                present = (
                    model for model in candidates if model.id not in absent and not planner.needs_training(model)
                )
                plans += [planner.evaluation(model, [], [column], peers) for model in (*checked, *islice(present, 1))]
        self._work("checking the stored values of plugins", plans, compare)
        for name in sorted(changed):
            say(f"{name} no longer gives its stored values, so they are computed again")
        return [at_new_revision(self.store, column) if column.measure in changed else column for column in columns]

    def _unfinished(self, planners: list[Planner], columns: list[Request]) -> list[list[ModelInfo]]:
        """The models of each set that have work to do. Before any starts, they are checked and their time is told."""
        unfinished, estimates = [], []
        for planner in planners:
            models = planner.model_set.models
            missing = planner.missing(Peers(models, self.store).keyed(columns))
            planner.model_set.check([model for model, _, _ in missing])
            if not self._settings.scheduler:  # this machine's speed says nothing of a cluster's
                estimates.append(planner.estimate(missing))
            if missing and any(UNLABELLED in column.needs for column in columns):  # one may change the others' peers
                unfinished.append([model for model in models if not self.store.has_diverged(model)])
            else:
                unfinished.append([model for model, _, _ in missing])
        if sum(estimate.seconds.total() for estimate in estimates) > _SECONDS_WORTH_ANNOUNCING:
            say(" ".join(advice(estimates, self._settings.budget)))
        return unfinished

    def _train(self, planner: Planner, models: list[ModelInfo]) -> list[ModelInfo]:
        """Train those of the models that cannot be loaded, and return all that now can."""
        model_set, history = planner.model_set, self.store.history
        self.outcome.made += sum(model_set.register(model) for model in models)
        before = {model.id: history(model.id).weights for model in models if planner.needs_training(model)}
        failed: dict[str, str] = {}

        def keep(step: Step, record: Record) -> None:
            if step.model.id in before:  # its group may hold models that are stored already
                self.store.put(step.model.id, record)
                if record.status != "ok":
                    failed[step.model.id] = record.reason

        groups = [group for group in model_set.trained_together() if any(model.id in before for model in group)]
        self._work(f"{model_set.name}: training", [planner.training(group) for group in groups], keep)
        self.outcome.made += len(before)
        if lost := [reason for model, reason in failed.items() if before[model]]:
            again = f"{counted(len(lost), 'model')} could not be trained again"
            self.outcome.failures.append(f"{model_set.name}: {again}: {lost[0]}")
        if changed := [model for model, weights in before.items() if weights not in ("", history(model).weights)]:
            say(
                f"{model_set.name}: {counted(len(changed), 'model')} had no file, and got other weights when "
                f"trained again on this machine. The values of the old weights are in the folder '{EARLIER}'."
            )
        return [model for model in models if model.id not in failed and history(model.id).weights]

    def _predict(self, planner: Planner, models: list[ModelInfo], columns: list[Request]) -> Peers:
        """Every model answers on the unlabelled rows before any is compared with the others."""
        if models and any(UNLABELLED in column.needs for column in columns):
            for model in planner.model_set.models:
                record = self.store.errors(model, UNLABELLED)
                if record and record.outputs and not self.store.has_outputs(record.outputs):
                    self.store.put(
                        model.id, replace(record, status="error", reason="its outputs are lost", outputs=None)
                    )
            plans = [
                planner.evaluation(model, [UNLABELLED], [], None) for model in models if self._lacks_outputs(model)
            ]
            self._work(f"{planner.model_set.name}: predicting", plans, self._put)
        return Peers(planner.model_set.models, self.store)

    def _lacks_outputs(self, model: ModelInfo) -> bool:
        return UNLABELLED in model.rows and any(self.store.missing(model, [UNLABELLED], []))

    def _measure(
        self, planner: Planner, models: list[ModelInfo], columns: list[Request], peers: Peers, folder: Folder
    ) -> None:
        # Saved before the work, so that whatever a killed run finishes shows in the next run's tables.
        folder.set_models(planner.model_set.models, planner.model_set.manifest | {"versions": versions()})
        for column in columns:
            folder.add_column(column)
        self.store.save(folder)
        reads = {column.key: column.reads for column in columns}

        def keep(step: Step, record: Record) -> None:
            if isinstance(record, Value):
                self.outcome.computed += 1
                if (record.reads or {}).keys() - reads[record.key].keys():
                    reads[record.key].update(record.reads or {})
                    self.store.save(folder)
            self._put(step, record)

        ready = {model.id for model in models}
        # A model that still lacks its outputs has just failed to run, and would only fail again.
        missing = [one for one in planner.missing(columns) if one.model.id in ready and UNLABELLED not in one.parts]
        self._work(f"{planner.model_set.name}: measuring", [planner.evaluation(*one, peers) for one in missing], keep)

    def probe(self, model_set: ModelSet, models: list[ModelInfo], probe: Probe, key: str) -> list[Any]:
        """What `probe` answers for each model, from the store where `key` finds it; None where it fails."""

        def answer_of(model: ModelInfo) -> Any:
            history = self.store.history(model.id)
            record = history.answers.get((history.weights, key, model.rows["test"]))
            return record and record.answer

        def keep(step: Step, record: Record) -> None:
            self._put(step, record)
            if record.status != "ok":
                self.outcome.failures.append(f"{model_set.name}: a probe of {step.model.label} failed: {record.reason}")

        self.outcome, planner = Outcome(), Planner(model_set, self.store, self._settings, [])
        ready = self._train(planner, [model for model in models if answer_of(model) is None])
        self._work(f"{model_set.name}: probing", [planner.probing(model, probe, key) for model in ready], keep)
        self.store.clear_scratch()
        return list(map(answer_of, models))

    def _put(self, step: Step, record: Record) -> None:
        self.store.put(step.model.id, record)

    def _work(self, title: str, plans: list[Plan], keep: Callable[[Step, Record], None]) -> None:
        """Run the jobs, and `keep` the record of each step as it arrives."""
        if not plans:
            return
        steps, lock = [step for plan in plans for step in plan.steps], threading.Lock()
        models, seconds = {step.model.id for step in steps}, sum(step.seconds for step in steps)
        with progress_bar(title, len(models), seconds) as advance:

            def deliver(own: list[Step], place: int, outcome: Record | Failure) -> None:
                step, following = own[place], own[place + 1 : place + 2]
                with lock:
                    keep(
                        step, replace(step.planned, reason=outcome.reason) if isinstance(outcome, Failure) else outcome
                    )
                    advance(step.seconds, following[0].name if following and following[0].model is step.model else None)

            self._run_jobs((plan.build(), partial(deliver, plan.steps)) for plan in plans)


def open_folder(store: Store, model_set: ModelSet, plugins: list[UserFile], subfolder: str = "") -> Folder:
    """The set's folder, with all that its result files hold taken into the store."""
    check_compatible([*model_set.files, *plugins])
    name = (Path(subfolder) / model_set.name).as_posix()
    folder = find_folder(store, name, model_set.origin, model_set.models)
    if folder.name != name:
        say(f"{store.out / name} holds other results, so these go to {store.out / folder.name}")
    recover(store, folder, model_set.models)
    return folder


def _failures(results: Results, measures: list[str]) -> list[str]:
    details = results.details[results.details["measure"].isin(measures)]
    return [
        f"{results.name}: {name} failed for {len(rows)} of {len(results.models)}: {rows['reason'].iloc[0]}"
        for frame in (results.models.assign(measure="the model"), details)
        for name, rows in frame[frame["status"] == "error"].groupby("measure", sort=False)
    ]
