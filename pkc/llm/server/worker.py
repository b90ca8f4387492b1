"""The one thread that runs the engine, for requests that wait in an event loop."""

import asyncio
import logging
import queue
import threading
import traceback
from typing import NamedTuple

from pkc.llm.engine import Engine
from pkc.llm.sequence import Sequence

_log = logging.getLogger("uvicorn.error")


class Progress(NamedTuple):
    """How far a sequence had come after a step. What it counts never changes, so another thread may read that."""

    number: int  # of the sequence, in its job
    scored: int
    characters: int
    is_finished: bool


class Job:
    """One request's sequences. Its events tell of every step if it streams, and else only of each one's end."""

    def __init__(self, sequences: list[Sequence], streams: bool) -> None:
        self.sequences, self._streams = sequences, streams
        self.events: asyncio.Queue[Progress] = asyncio.Queue()
        self._loop = asyncio.get_running_loop()

    def report(self, number: int) -> None:
        sequence = self.sequences[number]
        is_finished = sequence.finish_reason is not None
        if is_finished or (self._streams and sequence.scored > sequence.prompt_length):
            event = Progress(number, sequence.scored, sequence.text.settled, is_finished)
            self._loop.call_soon_threadsafe(self.events.put_nowait, event)


class Worker(threading.Thread):
    """Only the event loop calls `submit` and `withdraw`."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(name="pkc engine", daemon=True)
        self._engine = engine
        self._orders: queue.SimpleQueue[tuple[Job, bool] | None] = queue.SimpleQueue()
        self._places: dict[Sequence, tuple[Job, int]] = {}
        self._jobs: set[Job] = set()

    @property
    def sequences(self) -> int:
        """Those of the requests that are not over."""
        return sum(len(job.sequences) for job in self._jobs)

    def submit(self, job: Job) -> None:
        self._jobs.add(job)
        self._orders.put((job, True))

    def withdraw(self, job: Job) -> None:
        """Every job ends with this, finished or not."""
        self._jobs.discard(job)
        self._orders.put((job, False))

    def stop(self) -> None:
        self._orders.put(None)
        self.join()

    def _obey(self, job: Job, is_wanted: bool) -> None:
        scheduler = self._engine.scheduler
        for number, sequence in enumerate(job.sequences):
            if not is_wanted:
                self._places.pop(sequence, None)
                scheduler.remove(sequence)
            elif sequence.finish_reason:
                job.report(number)
            else:
                self._places[sequence] = job, number
                scheduler.add(sequence)

    def _step(self) -> None:
        scheduler = self._engine.scheduler
        try:
            moved = scheduler.step()
        except Exception as error:
            # Its message might quote a prompt.
            _log.error(
                "A step failed with %s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
            )
            moved = list(self._places)
            scheduler.reset()
            for sequence in moved:
                sequence.fail(RuntimeError(f"a step failed with {type(error).__name__}"))
        for sequence in moved:
            job, number = self._places.pop(sequence) if sequence.finish_reason else self._places[sequence]
            job.report(number)

    def run(self) -> None:
        with self._engine.running():
            while True:
                if self._places and self._orders.empty():
                    self._step()
                elif (order := self._orders.get()) is None:
                    return
                else:
                    self._obey(*order)
