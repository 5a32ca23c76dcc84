"""Follows each batch, to tell evaluation from training and to count samples once."""

from collections import deque
from itertools import pairwise

from otel_mgprof import schema
from otel_mgprof.capture.spans import Span, Step

CONFIRMED = 16  # from then on only the model's input is measured
MAX_SIZES = 1024
MAX_GAP_NS = 50_000_000


class Batches:
    """A batch is evaluated if a model runs on it without gradients and nothing learns from it.

    A teacher or a frozen backbone also runs without gradients, so this is often known only at the next batch.
    Spans of the current step are written half a second late, which leaves time to rename them.
    """

    def __init__(self) -> None:
        self.evaluating = False
        self.learned = False
        self.sizes: set[int] = set()  # of the loaders' batches
        self.confirmations = 0  # inputs in a row that had one of those sizes
        self.may_count = True  # once between two backward passes
        self.pipelined = False  # micro-batches run several forward passes before the first backward
        self.empty_fetch: Span | None = None  # the last `data` span, if it gave no batch
        self._inferred = False
        self._evaluated = False
        self._spans: deque[Span] = deque(maxlen=32)
        self._counted_model = 0

    def fetch(self, span: Span) -> bool:
        """A new batch is asked for. Returns whether the last one was evaluated."""
        self._evaluated = self._inferred and not self.learned
        if self._evaluated:
            self._relabel(span)
            self._spans.clear()
        self.learned = self._inferred = self.evaluating = False
        self._spans.append(span)
        return self._evaluated

    def exhaust(self, span: Span) -> None:
        if self._evaluated:
            span.name = schema.EVAL
            self._spans.clear()
        self.empty_fetch = span

    def note(self, span: Span) -> None:
        if self.evaluating:
            span.name = schema.EVAL
        if not self.learned:
            self._spans.append(span)

    def infer(self, span: Span, surely_evaluation: bool) -> None:
        self._inferred = True
        if surely_evaluation:
            self.evaluating, self.learned = True, False
            self._relabel(span)
            self._spans.clear()
        self.note(span)

    def learn(self) -> None:
        self.learned, self.evaluating = True, False
        self._spans.clear()

    def _relabel(self, until: Span) -> None:
        for span, following in pairwise([*self._spans, until]):
            span.name = schema.EVAL
            # The short gaps between them are the evaluation's too.
            if span.end and span.parent is following.parent and following.start - span.end < MAX_GAP_NS:
                span.end, span.end_mark = following.start, following.start_mark

    def note_size(self, samples: int) -> None:
        if len(self.sizes) < MAX_SIZES:
            self.sizes.add(samples)

    def count(self, step: Step, model: int, size: tuple[int, int]) -> None:
        """Counts a model's input, which unlike a loader's output is never fetched ahead of its step."""
        samples, tokens = size
        self.may_count = self.pipelined
        if not step.samples:
            self._counted_model = model
        if model != self._counted_model:
            return
        if self.confirmations < CONFIRMED and self.sizes:
            # A first dimension that no loader produced is not the batch's.
            self.confirmations = self.confirmations + 1 if samples in self.sizes else 0
            if not self.confirmations:
                return
        step.samples += samples
        step.tokens += tokens
