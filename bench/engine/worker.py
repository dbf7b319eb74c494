"""The process in which all training and measuring happens. It talks pickle over its standard streams."""

import gc
import os
import pickle
import queue
import sys
import threading
from typing import BinaryIO

from ...zoo.support.allocator import keep_freed_memory
from ...zoo.support.errors import InputError, describe
from .workers import SpoiledProcess


def _listen(requests: BinaryIO, inbox: queue.SimpleQueue) -> None:
    """When the parent goes, for whatever reason, so does this process, even in the middle of a job."""
    try:
        while True:
            inbox.put(pickle.load(requests))
    finally:
        os._exit(0)


def serve() -> None:
    gc.disable()  # until torch is imported: searching its objects for garbage takes a sixth of that time
    keep_freed_memory()
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # A plugin's `print` goes to standard error, and its `input` gets nothing.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    inbox: queue.SimpleQueue = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()

    def reply(kind: str, content: object = None) -> None:
        sys.stdout.flush()
        try:
            pickle.dump((kind, content), replies)
            replies.flush()
        except BrokenPipeError:  # the parent has gone, and `_listen` has not noticed yet
            os._exit(0)

    while True:
        search_path, files, task, inputs, first_step = inbox.get()
        sys.path += [entry for entry in search_path if entry not in sys.path]
        try:
            for file in pickle.loads(files):
                file.load()
            task = pickle.loads(task)
            if not gc.isenabled():
                gc.freeze()
                gc.enable()
            steps = task(first_step, inputs)
            reply("ready")
            for outcome in steps:
                reply("step", outcome)
        except SpoiledProcess:
            reply("spoiled")
        except Exception as error:
            from ...measures.guard import spoils_process

            reason = str(error) if isinstance(error, InputError) else describe(error)
            reply("failed and spoiled" if spoils_process(error) else "failed", reason)
        else:
            reply("done")


if __name__ == "__main__":
    serve()
