"""`data`: the time that the training thread waits for a DataLoader, starting its workers included."""

from sys import _getframe
from threading import get_ident
from typing import Any
from weakref import WeakKeyDictionary

from torch.utils.data import DataLoader
from torch.utils.data._utils import worker
from torch.utils.data.dataloader import _BaseDataLoaderIter

from otel_mgprof import schema
from otel_mgprof.capture.batches import CONFIRMED
from otel_mgprof.capture.recorder import enter, leave, recorder
from otel_mgprof.capture.sites import sites
from otel_mgprof.capture.spans import Attributes, Span
from otel_mgprof.hooks.inputs import measure
from otel_mgprof.hooks.patching import RAISED, Args, Kwargs, Patches

_loaders: WeakKeyDictionary[object, Attributes] = WeakKeyDictionary()  # their settings, by iterator


def _enter_next(args: Args, kwargs: Kwargs) -> Span | None:
    steps, batches = recorder.steps, recorder.batches
    if steps.locating and not steps.number and isinstance(args[0], _BaseDataLoaderIter):
        # The loader that is stated is the one that feeds the first backward pass, on whichever thread.
        recorder.loader_facts = _loaders.get(args[0], recorder.loader_facts)
    if recorder.opaque or recorder.thread != get_ident():
        return None
    if steps.undecided:
        steps.decide()
    recorder.forwards = 0
    # The end of an epoch, the start of the next and its first batch are one wait.
    if batches.empty_fetch and batches.empty_fetch is recorder.recent and (span := recorder.reopen(schema.DATA)):
        return span
    span = enter(schema.DATA, sites.find(_getframe(2)) if steps.locating else None)
    if batches.fetch(span):
        steps.fetched = (0, 0)
        steps.first_batch = None
    if steps.current is None and steps.first_batch is None:
        steps.first_batch = span
    return span


def _leave_next(span: Span, batch: object) -> None:
    leave(span)
    steps, batches = recorder.steps, recorder.batches
    batches.empty_fetch = None
    if batch is RAISED:
        batches.exhaust(span)
        steps.first_batch = None
    elif batches.confirmations < CONFIRMED and (size := measure(batch)):
        batches.note_size(size[0])
        steps.fetched = (steps.fetched[0] + size[0], steps.fetched[1] + size[1])


def _facts(loader: Any) -> Attributes:
    facts = {
        schema.LOADER_WORKERS: loader.num_workers,
        schema.LOADER_PIN_MEMORY: bool(loader.pin_memory),
        schema.LOADER_PERSISTENT: bool(loader.persistent_workers),
        schema.LOADER_BATCH_SIZE: loader.batch_size or getattr(loader.batch_sampler, "batch_size", None),
        schema.LOADER_PREFETCH: loader.prefetch_factor,
    }
    return {key: value for key, value in facts.items() if isinstance(value, int)}


def _enter_iter(args: Args, kwargs: Kwargs) -> tuple[Span | None, Attributes]:
    facts = _facts(args[0])
    span = _enter_next(args, kwargs)
    if span and recorder.steps.current is None:
        recorder.steps.back_to_setup()
        recorder.steps.first_batch = span
    return span, facts


def _leave_iter(token: tuple[Span | None, Attributes], iterator: object) -> None:
    span, facts = token
    if span:
        leave(span)
        recorder.batches.empty_fetch = span
    if isinstance(iterator, _BaseDataLoaderIter):
        _loaders[iterator] = facts


def _enter_worker(args: Args, kwargs: Kwargs) -> None:
    recorder.thread = 0
    recorder.opaque = True


def install(patches: Patches) -> None:
    patches.bracket(_BaseDataLoaderIter, "__next__", _enter_next, _leave_next)
    patches.bracket(DataLoader, "__iter__", _enter_iter, _leave_iter)
    patches.before(worker, "_worker_loop", _enter_worker)
