"""Runs the jobs on Dask distributed. Spans and graphs stay on the workers, and Dask redoes what a lost worker held."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import compress, pairwise
from operator import getitem
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from mgprof_analyzer import readers
from mgprof_analyzer.engines import parcels
from mgprof_analyzer.engines.engine import Result, added_up
from mgprof_analyzer.engines.jobs import Measured
from mgprof_analyzer.errors import InputError
from mgprof_analyzer.measure.digest import Digest
from mgprof_analyzer.measure.schedule import Window
from mgprof_analyzer.measure.vocabulary import Vocabulary
from mgprof_analyzer.model.options import Options, Progress
from mgprof_analyzer.replay.answers import Answers
from mgprof_analyzer.replay.graph import Graph
from mgprof_analyzer.store import Store

if TYPE_CHECKING:
    from distributed import Client, Future

PIECE_BYTES = 64 * 2**20
_KEYS_PER_COUNT = 20_000_000
_STRETCHES = 256
_MOST_WINDOWS = 24
_CONNECT_S = 5
_FIRST_WORKER_S = 30


@contextmanager
def open_cluster(
    address: str, paths: Sequence[str | Path], options: Options, progress: Progress
) -> Iterator[ClusterEngine]:
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise InputError("--cluster needs Dask: install otel-mgprof with its `cluster` extra") from error
    with tempfile.TemporaryDirectory(prefix="mgprof-") as scratch:
        pieces, intake = readers.find_pieces(paths, Path(scratch), PIECE_BYTES)
        if any(piece.path.is_relative_to(scratch) for piece in pieces):
            raise InputError("--cluster needs files that the workers can see, not standard input or a pipe")
    try:
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {str(error).splitlines()[0]}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_FIRST_WORKER_S)
        except TimeoutError as error:
            raise InputError(f"the Dask scheduler at {address} has had no worker for {_FIRST_WORKER_S} s") from error
        try:
            shared = replace(options, machine=options.machine and options.machine.absolute())
            yield ClusterEngine(client, pieces, intake, shared, progress)
        except KilledWorker as error:
            raise InputError("workers keep dying on the same task; give each 2 GB for each of its threads") from error
        except ModuleNotFoundError as error:
            raise InputError(
                f"the cluster lacks {error.name}: install otel-mgprof on its scheduler and workers"
            ) from error


class ClusterEngine:
    def __init__(
        self,
        client: Client,
        pieces: Sequence[readers.Piece],
        intake: readers.Intake,
        options: Options,
        progress: Progress,
    ) -> None:
        self._client, self._progress = client, progress
        self._pieces = self._map(partial(parcels.read, options=options), pieces)
        self._graphs: list[Future[Any]] = []
        self.intake, self._rows = intake, 0
        self.digests: list[Digest] = []
        for account in self._map(parcels.account, self._pieces):
            piece_intake, digest, rows = account.result()
            self.intake += piece_intake
            self.digests.append(digest)
            self._rows += rows
            progress("Reading", len(self.digests) / len(pieces))
        readers.require_usable(self.intake)
        self._steps = [np.unique(digest.steps["step"]) for digest in self.digests]

    def count_spans(self) -> tuple[int, int]:
        steps = np.unique(np.concatenate(self._steps))
        borders = [part[0] for part in np.array_split(steps, 1 + self._rows // _KEYS_PER_COUNT) if len(part)]
        counts = []
        for first, end in pairwise([-1, *borders, steps.max(initial=-1) + 1]):
            holders = [
                piece
                for piece, own in zip(self._pieces, self._steps, strict=True)
                if first < 0 or _has(own, first, end - 1)
            ]
            keys = self._map(partial(parcels.keys_between, first=first, last=end - 1), holders)
            counts += self._map(parcels.count_unique, [keys])
        return sum(count.result() for count in counts), self._rows

    def measure(self, windows: Sequence[Window], vocabulary: Vocabulary) -> Measured:
        # A long run goes out in stretches of windows: Dask spends a millisecond on each task, and each has a summary.
        size = min(math.ceil(len(windows) / _STRETCHES), _MOST_WINDOWS)
        stretches = [windows[first : first + size] for first in range(0, len(windows), size)]
        jobs = [partial(parcels.measure_stretch, windows=each, vocabulary=vocabulary) for each in stretches]
        results = self._on_ranges([(each[0].first, each[-1].last) for each in stretches], jobs)
        summaries, graphs = (self._map(getitem, results, [place] * len(results)) for place in (0, 1))
        del results
        has_graphs = [any(len(window.measured) for window in each) for each in stretches]
        self._graphs = list(compress(graphs, has_graphs))
        parts: Iterator[Measured] = _results(summaries)
        return added_up(parts, len(stretches), "Measuring", self._progress)

    def replay(self, job: Callable[[Graph], Answers]) -> Answers:
        answers = self._map(partial(parcels.replay_stretch, job=job), self._graphs)
        parts: Iterator[Answers] = _results(answers)
        return added_up(parts, len(self._graphs), "Replaying", self._progress)

    def on_steps(self, jobs: Sequence[tuple[int, Callable[[Store], Result]]]) -> list[Result]:
        return [each.result() for each in self._on_ranges([(step, step) for step, _ in jobs], [job for _, job in jobs])]

    def _on_ranges(
        self, ranges: Sequence[tuple[int, int]], jobs: Sequence[Callable[[Store], Any]]
    ) -> list[Future[Any]]:
        """Run each job on the spans of its range of steps, and of the step on either side."""
        ranges = [(first - 1, last + 1) for first, last in ranges]
        firsts, lasts = np.array(ranges).T
        inputs: list[list[Future[Any]]] = [[] for _ in ranges]
        for piece, steps in zip(self._pieces, self._steps, strict=True):
            if wanted := np.flatnonzero(_has(steps, firsts, lasts)).tolist():
                [parts] = self._map(partial(parcels.split, ranges=[ranges[each] for each in wanted]), [piece])
                for each, part in zip(
                    wanted, self._map(getitem, [parts] * len(wanted), range(len(wanted))), strict=True
                ):
                    inputs[each].append(part)
        return self._map(parcels.on_parcels, inputs, jobs)

    def _map(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Future[Any]]:
        return list(
            self._client.map(function, *arguments, pure=False)
        )  # files change, so nothing is taken from a cache


def _results(futures: list[Future[Result]]) -> Iterator[Result]:
    """In order, letting go of each so that its worker can."""
    futures.reverse()
    while futures:
        yield futures.pop().result()


def _has(steps: Any, first: Any, last: Any) -> Any:
    return np.searchsorted(steps, first) < np.searchsorted(steps, last, "right")
