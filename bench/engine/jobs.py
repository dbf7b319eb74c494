"""Turn the work that a model lacks into a job for a worker, with the parcels of data that it reads."""

import pickle
import sys
from functools import partial
from pathlib import Path
from typing import Any

from ...measures.views.extras import Extras
from ...measures.views.model import Context
from ...zoo.data.rows import sample_of
from ...zoo.support.user_code import UserFile
from ..cache.company import Company, outputs_in
from ..cache.entries import UNLABELLED, Entry
from ..cache.ledger import Ledger, Missing
from ..model_sets.collection import Collection, Task, TrainingTask
from ..settings import Settings
from .isolation import Job
from .parcels import Outbox, pickled
from .tasks import Examination, Probe, probe_model


class JobMaker:
    """For one collection."""

    def __init__(self, collection: Collection, ledger: Ledger, settings: Settings, outbox: Outbox) -> None:
        self._collection, self._ledger, self._settings, self._outbox = collection, ledger, settings, outbox
        self.device = settings.device.partition(":")[0]  # a worker sees only its own GPU

    def training(self, training: TrainingTask) -> Job:
        # The number of threads changes rounding, so a model that was made before gets the same again.
        threads = self._ledger.record(training.entries[0].id).made.get("threads") or self._settings.threads or 1
        return self._job(training.task, training.parcels, [], steps=len(training.entries), threads=threads)

    def examination(self, entry: Entry, missing: Missing, company: Company, plugins: list[UserFile]) -> Job:
        collection = self._collection
        load, parcels = collection.loader(entry, self._ledger, self._outbox)
        parcels["sample"] = self._outbox.pack(f"sample of {entry.rows['train']}", partial(collection.sample, entry))
        for part in missing.parts:
            if part != "train" or not collection.sample_is_whole(entry):
                parcels[part] = self._pack(entry, part)
        work = [(column.measure, column.options) for column in missing.columns]
        needs, places = {need for column in missing.columns for need in column.measure.needs}, {}
        if UNLABELLED in needs and entry.id in company.outputs:
            parcels[UNLABELLED] = self._pack(entry, UNLABELLED)
            parcels["outputs"] = self._ledger.store.outputs_path(company.outputs[entry.id])
            if needs & entry.company.keys():
                parcels["company"] = self._pack_company(company, company.members(entry, "peers"))
                places = {need: company.places_of_others(entry, need) for need in entry.company}
        task = Examination(load=load, context=self._context(entry), parts=missing.parts, work=work, company=places)
        # Importing a plugin may change its process, so no model is trained in one that has.
        return self._job(
            task,
            parcels,
            plugins,
            steps=len(missing.parts) + len(work),
            resumable=True,
            timeout=self._settings.timeout,
            untimed_steps=len(missing.parts),
            has_plugins=bool(plugins),
        )

    def probing(self, entry: Entry, probe: Probe) -> Job:
        load, parcels = self._collection.loader(entry, self._ledger, self._outbox)
        parcels |= {part: self._pack(entry, part) for part in ("train", "test")}
        return self._job(partial(probe_model, load, probe, self._context(entry)), parcels, [])

    def _job(self, task: Task, parcels: dict[str, Path], plugins: list[UserFile], **details: Any) -> Job:
        files = [*self._collection.files, *plugins]
        if self._settings.scheduler:
            files, search_path = [file.with_data() for file in files], ()
        else:
            search_path = tuple(sys.path)
        details.setdefault("threads", self._settings.threads or 1)
        paths = {name: path.absolute() for name, path in parcels.items()}
        return Job(files=pickle.dumps(files), task=pickled(task), parcels=paths, search_path=search_path, **details)

    def _context(self, entry: Entry) -> Context:
        made, settings = self._ledger.record(entry.id).made, self._settings
        extras = Extras(losses=made.get("losses") or None)
        return Context(settings.seed, made.get("steps"), features=settings.features, device=self.device, extras=extras)

    def _pack(self, entry: Entry, part: str) -> Path:
        rows = partial(self._collection.rows, entry, part)
        if part == UNLABELLED:  # its inputs alone, since the rows may come from a source that has their labels
            return self._outbox.pack(f"inputs of {entry.rows[part]}", lambda: sample_of(rows()).x)
        return self._outbox.pack(entry.rows[part], rows)

    def _pack_company(self, company: Company, members: list[str]) -> Path:
        paths = [self._ledger.store.outputs_path(company.outputs[model]) for model in members]
        return self._outbox.pack(f"company of {members[0]}", lambda: [outputs_in(path.read_bytes()) for path in paths])
