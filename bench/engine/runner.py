"""Make the missing models, compute the missing errors and values, and store each as it arrives."""

from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ...measures.result import Result
from ...reports import Results
from ...reports.result_files import EARLIER
from ...zoo.support.names import counted
from ...zoo.support.reasons import Cause
from ...zoo.support.user_code import UserFile, check_compatible
from ..cache.company import Company
from ..cache.entries import UNLABELLED, Entry
from ..cache.format_1 import unlisted_columns
from ..cache.keys import Column
from ..cache.ledger import Ledger, Missing
from ..cache.sets import find_set
from ..cache.store import Store, content_hash
from ..model_sets.collection import Collection
from ..settings import Settings
from .backends import RunJobs, backend
from .forecast import LONG_SECONDS, advice, forecast_of, step_seconds
from .isolation import Lost
from .jobs import JobMaker
from .parcels import Outbox
from .progress import Advance, progress_bar, say
from .tasks import Probe, versions

OnResults = Callable[[Results, list[str]], None]


@dataclass
class Outcome:
    """
    Attributes:
        results: of each zoo, as written to its folder.
        measures: the names of the columns that this run asked for.
        made: how many models were trained, or seen for the first time.
        computed: how many values were computed rather than found in the store.
        failures: a line for each kind of failure.
    """

    results: list[Results] = field(default_factory=list)
    measures: list[str] = field(default_factory=list)
    made: int = 0
    computed: int = 0
    failures: list[str] = field(default_factory=list)


@contextmanager
def open_runner(settings: Settings) -> Generator["Runner"]:
    """It holds the store's lock and its workers until it is left."""
    store = Store(settings.out)
    with store.locked(say), backend(settings) as run_jobs:
        yield Runner(store, settings, run_jobs)


class Runner:
    def __init__(self, store: Store, settings: Settings, run_jobs: RunJobs) -> None:
        self._store, self._settings, self._run_jobs = store, settings, run_jobs
        self._outbox = Outbox(store.scratch)
        self._ledger = Ledger(store)

    def run(
        self,
        collections: list[Collection],
        columns: list[Column],
        plugins: list[UserFile],
        on_results: OnResults | None = None,
        subfolder: str = "",
    ) -> Outcome:
        """Result files go to a folder for each collection, under `subfolder` of the output folder."""
        outcome = Outcome(measures=[column.name for column in columns])
        for collection in collections:
            check_compatible([*collection.files, *plugins])
            collection.prepare(self._ledger, columns)
        self._announce(collections, columns)
        for collection in collections:
            results = self._run_one(
                collection, columns, plugins, (Path(subfolder) / collection.name).as_posix(), outcome
            )
            outcome.results.append(results)
            outcome.failures += _failures(results, outcome.measures)
            if on_results:
                on_results(results, outcome.measures)
        return outcome

    def _announce(self, collections: list[Collection], columns: list[Column]) -> None:
        if self._settings.scheduler:  # this machine's pace says nothing of a cluster's
            return
        forecasts = [forecast_of(collection, self._ledger, columns, self._settings) for collection in collections]
        if sum(sum(forecast.seconds.values()) for forecast in forecasts) > LONG_SECONDS:
            say(" ".join(advice(forecasts, self._settings.budget)))

    def _jobs_for(self, collection: Collection) -> JobMaker:
        return JobMaker(collection, self._ledger, self._settings, self._outbox)

    def _run_one(
        self, collection: Collection, columns: list[Column], plugins: list[UserFile], name: str, outcome: Outcome
    ) -> Results:
        ledger = self._ledger
        outcome.made += collection.register(ledger)
        model_set = find_set(self._store, name, collection.origin, collection.entries)
        if model_set.name != name:
            say(f"{self._store.out / name} holds other results, so these go to {self._store.out / model_set.name}")
        ledger.recover(model_set)
        if self._store.may_hold_format_1:
            records = [ledger.record(entry.id) for entry in collection.entries]
            model_set.columns[:0] = unlisted_columns(records, model_set.columns)
        ledger.note_reads(collection.entries, columns)
        collection.meet_company(ledger)
        # Saved before the work too, so that whatever a killed run finishes shows in the next run's tables.
        model_set.set_entries(collection.entries, collection.manifest | {"versions": versions()})
        model_set.add_columns(ledger.described(columns, collection.entries))
        model_set.save(self._store)

        unfinished = [entry for entry in collection.entries if ledger.missing(entry, columns)]
        if unfinished and any(UNLABELLED in column.measure.needs for column in columns):
            ready = self._train_and_predict(collection, columns, outcome)
            model_set.add_columns(ledger.described(columns, collection.entries))
            model_set.save(self._store)
        else:
            ready = self._train(collection, unfinished, outcome)
        pending = [(entry, missing) for entry in ready if (missing := ledger.missing(entry, columns))]
        outcome.computed += self._examine(collection, pending, plugins)
        self._outbox.clear()
        model_set.add_columns(ledger.described(columns, collection.entries))
        return ledger.publish(model_set, say)

    def _train_and_predict(self, collection: Collection, columns: list[Column], outcome: Outcome) -> list[Entry]:
        """A new model changes the others' company, so all answer on the unlabelled inputs before any is measured."""
        ledger = self._ledger
        ledger.forget_lost_outputs(collection.entries)
        ready = self._train(collection, [e for e in collection.entries if not ledger.has_diverged(e)], outcome)

        def lacks_outputs(entry: Entry) -> bool:
            return UNLABELLED in ledger.missing(entry, columns).parts

        pending = [(entry, Missing([UNLABELLED], [])) for entry in ready if lacks_outputs(entry)]
        self._examine(collection, pending, [], "predicting")
        collection.meet_company(ledger)
        answered = {entry.id for entry in ready if not lacks_outputs(entry)}
        return [entry for entry in collection.entries if entry.id in answered]

    def _train(self, collection: Collection, entries: list[Entry], outcome: Outcome) -> list[Entry]:
        """Make those of the models that cannot be loaded, and return all that now can."""
        ledger, jobs = self._ledger, self._jobs_for(collection)
        wanted = {entry.id: entry for entry in entries if collection.needs_training(entry, ledger)}
        before = {model: ledger.record(model).weights for model in wanted}
        failed: dict[str, str] = {}

        def keep(made: list[Entry], advance: Advance, step: int, fact: Any) -> None:
            if (entry := made[step]).id not in wanted:
                return
            if isinstance(fact, Lost):
                failed[entry.id] = fact.reason
                ledger.record(entry.id).add("model", {"status": "error", "reason": fact.reason})
            else:
                content = fact.pop("content")
                self._store.save_model(entry.id, content)
                collection.describe_model(entry, ledger)
                ledger.record(entry.id).add(
                    "model", {"status": "ok", "reason": "", "weights": content_hash(content)} | fact
                )
            advance(collection.training_seconds(entry))

        if wanted:
            trainings = collection.trainings(list(wanted.values()), jobs.device, self._outbox)
            work = sum(map(collection.training_seconds, wanted.values()))
            with progress_bar(f"{collection.name}: training", len(wanted), work) as advance:
                self._run_jobs((jobs.training(one), partial(keep, one.entries, advance)) for one in trainings)
        outcome.made += len(wanted)
        if lost := [reason for model, reason in failed.items() if before[model]]:
            outcome.failures.append(
                f"{collection.name}: {counted(len(lost), 'model')} could not be made again: {lost[0]}"
            )
        if changed := [model for model, weights in before.items() if weights not in ("", ledger.record(model).weights)]:
            say(
                f"{collection.name}: {counted(len(changed), 'model')} had no file, and got other weights when "
                f"trained again on this machine. The values of the old weights are in the folder '{EARLIER}'."
            )
        return [entry for entry in entries if entry.id not in failed and ledger.record(entry.id).weights]

    def _examine(
        self,
        collection: Collection,
        pending: list[tuple[Entry, Missing]],
        plugins: list[UserFile],
        activity: str = "measuring",
    ) -> int:
        computed: list[Column] = []
        ledger, jobs = self._ledger, self._jobs_for(collection)
        costs = {entry.id: step_seconds(collection, entry, missing) for entry, missing in pending}
        company = Company(collection.entries, ledger.record, collection.task_of)

        def keep(entry: Entry, missing: Missing, advance: Advance, step: int, fact: Any) -> None:
            if fact is not None and step < len(missing.parts):
                errors: Any = {"status": "error", "reason": fact.reason} if isinstance(fact, Lost) else fact
                if "content" in errors:
                    errors["outputs"] = self._store.save_outputs(errors.pop("content"))
                ledger.add_errors(entry, missing.parts[step], errors)
            elif fact is not None:
                value = Result.without_value(Cause.ERROR, fact.reason).row() if isinstance(fact, Lost) else fact
                computed.append(column := missing.columns[step - len(missing.parts)])
                ledger.add_value(entry, column, value)
            following = missing.name_of(step + 1)
            advance(costs[entry.id][step], finished=not following, now=following)

        if pending:
            work = sum(map(sum, costs.values()))
            with progress_bar(f"{collection.name}: {activity}", len(pending), work) as advance:
                self._run_jobs(
                    (jobs.examination(entry, missing, company, plugins), partial(keep, entry, missing, advance))
                    for entry, missing in pending
                )
        return len(computed)

    def probe(
        self, collection: Collection, entries: list[Entry], probe: Probe, key: str, outcome: Outcome
    ) -> list[Any]:
        """What `probe` answers for each model, from the store where `key` finds it; None where it fails."""
        ledger, jobs = self._ledger, self._jobs_for(collection)

        def stored(entry: Entry) -> Any:
            record = ledger.record(entry.id)
            return record.answers.get((record.weights, key, entry.rows["test"]))

        def keep(entry: Entry, advance: Advance, step: int, fact: Any) -> None:
            if isinstance(fact, Lost):
                outcome.failures.append(f"{collection.name}: a probe of {entry.label} failed: {fact.reason}")
            else:
                record = ledger.record(entry.id)
                record.add("probe", {"weights": record.weights, "key": key, "rows": entry.rows["test"]} | fact)
            advance()

        if pending := self._train(collection, [entry for entry in entries if stored(entry) is None], outcome):
            with progress_bar(f"{collection.name}: probing", len(pending)) as advance:
                self._run_jobs((jobs.probing(entry, probe), partial(keep, entry, advance)) for entry in pending)
        self._outbox.clear()
        return list(map(stored, entries))


def _failures(results: Results, measures: list[str]) -> list[str]:
    details = results.details[results.details["measure"].isin(measures)]
    lines = []
    for frame in (results.models.assign(measure="the model"), details):
        for name, rows in frame[frame["status"] == "error"].groupby("measure", sort=False):
            lines.append(
                f"{results.name}: {name} failed for {len(rows)} of {len(results.models)}: {rows['reason'].iloc[0]}"
            )
    return lines
