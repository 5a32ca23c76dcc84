from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mgprof_analyzer import analyze
from mgprof_analyzer.model import rank_lists
from tests.readers.hanging import hang_in
from tests.readers.traces import MS, Job, collective, saved

STACK = """  File "/job/train.py", line 9, in <module>
    main()
  File "/job/loader.py", line 31, in __getitem__
  File "/env/lib/python3.11/site-packages/requests/api.py", line 5, in get
  File "/env/lib/python3.11/socket.py", line 700, in readinto"""


class Stalling(Job):
    """Two good steps; then what each rank is in when the third stalls."""

    def __init__(self, world_size=4):
        super().__init__(world_size, steps=2)
        self.stalls = []

    def stall(self, ranks, *nested, until_ms=30_000):
        for rank in ranks:
            for depth, (name, attributes) in enumerate([("step", {}), *nested]):
                stack = {"code.stacktrace": STACK} if depth == len(nested) else {}
                span = self.add(rank, name, 20 + depth, until_ms, attributes | stack | {"mgprof.open": True}, 2)
                self.stalls.append(span)
        return self

    def finish(self, **more):
        for span in self.stalls:
            attributes = {key: value for key, value in span.attributes.items() if key != "mgprof.open"}
            self.spans.append(replace(span, end_ns=span.end_ns + MS, attributes=attributes | more))
        return self

    def fail(self, ranks, start_ms, end_ms):
        """A collective that raises is written as open, with the error."""
        name, attributes = self.all_reduce()
        for rank in ranks:
            self.add(rank, name, start_ms, end_ms, attributes | FAILED | {"mgprof.open": True}, 2)
        return self

    def carry_on(self, ranks, name, at_ms, step):
        for rank in ranks:
            self.add(rank, name, at_ms, at_ms + 1, {}, step)
        return self

    def exit(self, ranks, **attributes):
        for rank in ranks:
            self.add(rank, "mgprof.end", 40_000, 40_000, attributes, None)
        return self

    def without(self, *ranks, records=False):
        self.spans = [span for span in self.spans if span.rank not in ranks and not (records and "." in span.name)]
        return self

    def all_reduce(self, **more):
        return "all_reduce", collective("world", 2, self.world_size, **more)


DATA = ("data", {})
CHECKPOINT = ("checkpoint", {})
BACKWARD = ("backward", {})
FAILED = {"error.type": "RuntimeError"}


def message(op, peer, **more):
    return op, collective("world", 0, 4, peer=peer, **more)


def one_in_data():
    job = Stalling()
    return job.stall([0, 1, 3], job.all_reduce()).stall([2], DATA)


def ddp():
    job = Stalling()
    return job.stall([0, 1, 2], BACKWARD, job.all_reduce(**{"async": True})).stall([3], BACKWARD)


def killed():
    job = Stalling()
    return job.stall([0, 2, 3], job.all_reduce())


def chain_through_groups():
    job = Stalling().stall([3], DATA).stall([2], ("all_gather", collective("pair", 0, 2)))
    job.group(2, "pair", "2-3")
    job.group(0, "trio", "0-2")
    return job.stall([0, 1], ("barrier", collective("trio", 0, 3)))


def pipeline():
    job = Stalling().stall([0], message("send", 1)).stall([1], DATA).stall([2], message("recv", 1))
    wait = {"mgprof.wait.group": "world", "mgprof.wait.seq": 0, "mgprof.wait.op": "recv", "mgprof.wait.peer": 2}
    return job.stall([3], message("recv", 2, **{"async": True}), ("comm_wait", wait))


def culprit_with_a_posted_receive():
    job = Stalling()
    return job.stall([0, 2, 3], job.all_reduce()).stall([1], message("recv", 0, **{"async": True}), DATA)


def another_collective():
    job = Stalling()
    return job.stall([1, 2, 3], job.all_reduce()).stall([0], ("barrier", collective("world", 2, 4)))


def missing_node():
    job = Stalling(16)
    return job.stall([0, 1, 3, 4, 5, 6, 7], job.all_reduce()).stall([2], DATA).without(*range(8, 16))


def paused():
    job = one_in_data().finish()
    job.add(2, *job.all_reduce()[:1], 30_001, 30_002, job.all_reduce()[1], 2)
    return job


def all_in_it():
    job = Stalling()
    return job.stall(range(4), job.all_reduce())


def ids_that_restart_each_step():
    job = one_in_data()
    for span in job.spans:
        span.span_id = f"{len(span.name):016x}"
    return job


HUNG = {
    "ids that restart each step": (ids_that_restart_each_step, (2,), "Rank 2 was in data"),
    "one rank in data": (one_in_data, (2,), "Rank 2 never entered all_reduce #2 of group world; ranks 0, 1, 3 wait"),
    "DDP": (ddp, (3,), "Rank 3 was in backward of step 2"),
    "killed": (killed, (1,), "Rank 1 fell silent after optimizer of step 1"),
    "killed, and wrote nothing": (lambda: killed().without(1), (1,), "Rank 1 wrote nothing"),
    "and no records either": (lambda: killed().without(1, records=True), (1,), "Rank 1 wrote nothing"),
    "ran out of batches": (lambda: killed().exit([1]), (1,), "already exited"),
    "crashed": (lambda: killed().exit([1], **FAILED), (1,), "exited with RuntimeError"),
    "the waiters timed out": (lambda: killed().finish(**FAILED).exit([0, 2, 3], **FAILED), (1,), "never entered"),
    "it woke after their timeout": (
        lambda: Stalling().stall([2], DATA).finish().fail([0, 1, 3], 21, 9000).fail([2], 30_002, 30_003),
        (2,),
        "Rank 2 was in data of step 2 at /job/loader.py:31",
    ),
    "its death failed the others": (lambda: Stalling().fail([0, 1, 3], 21, 22), (2,), "waited in vain"),
    "a crash, and the launcher killed the rest": (
        lambda: Stalling().fail([0], 21, 22).exit([2], **FAILED),
        (2,),
        "exited with RuntimeError",
    ),
    "a death, and the launcher killed the rest": (lambda: Stalling().fail([0], 21, 22), (), "One or more of ranks 1–3"),
    "busy until their timeout": (
        lambda: Stalling().fail([1, 2, 3], 21, 9000).carry_on([0], "eval", 8990, 2),
        (0,),
        "eval of step 2",
    ),
    "interrupted": (lambda: one_in_data().finish().exit(range(4), **FAILED), (2,), "was in data"),
    "a chain through groups": (chain_through_groups, (3,), "all_gather #0 of group pair; ranks 0–2 wait"),
    "a pipeline": (pipeline, (1,), "ranks 0, 2, 3 wait"),
    "a posted receive": (culprit_with_a_posted_receive, (1,), "Rank 1 was in data"),
    "another collective": (another_collective, (0,), "Rank 0 was stuck in barrier #2"),
    "a node's file is missing": (missing_node, (2,), "Rank 2 never entered"),
    "both receive": (
        lambda: Stalling(2).stall([0], message("recv", 1)).stall([1], message("recv", 0)),
        (0, 1),
        "wait for each other",
    ),
    "a checkpoint outlasts their timeout": (
        lambda: Stalling().stall([0], CHECKPOINT).fail([1, 2, 3], 21, 9000),
        (0,),
        "was in checkpoint",
    ),
    "one saves, and one is in data": (
        lambda: (job := Stalling()).stall([0], CHECKPOINT).stall([1], DATA).stall([2, 3], job.all_reduce()),
        (0, 1),
        "never entered",
    ),
    "all entered": (all_in_it, (), "Every member entered all_reduce #2"),
    "all in data": (lambda: Stalling().stall(range(4), DATA), (), "stopped in data of step 2"),
}

HEALTHY = {
    "nothing open": Stalling,
    "killed with a rank behind": lambda: Stalling().without(1),
    "a finished pause": paused,
    "a finished pause, and a file missing": lambda: paused().without(2),
    "a finished pause, and a later crash": lambda: paused().exit(range(4), **FAILED),
    "one rank evaluates, still running": lambda: killed().carry_on([1], "forward", 31_000, 2),
    "an error that all ranks met": lambda: Stalling().fail(range(4), 21, 22),
    "an error that was caught": lambda: Stalling().fail([1], 21, 22).carry_on(range(4), "forward", 50, 3),
    "a long collective": lambda: all_in_it().finish(),
    "a long checkpoint, still running": lambda: Stalling().stall(range(4), CHECKPOINT),
    "work after the last step": lambda: Stalling().stall(range(4), DATA).exit(range(4)),
}


@pytest.mark.parametrize("case", HUNG)
def test_the_culprits_alone_are_named(case, tmp_path):
    make, culprits, words = HUNG[case]
    path = saved(tmp_path, make().text())
    finding = hang_in(path)
    assert (finding.kind, finding.severity, finding.ranks) == ("hang", "critical", culprits)
    assert words in finding.summary


@pytest.mark.parametrize("case", HEALTHY)
def test_no_hang(case, tmp_path):
    assert hang_in(saved(tmp_path, HEALTHY[case]().text())) is None


@pytest.mark.parametrize("phase", ["checkpoint", "compile"])
@pytest.mark.parametrize(
    ("until_ms", "severity", "verdict"),
    [
        (30_000, "warning", "The job was last seen waiting for rank 0."),
        (400_000, "critical", "The job hangs (rank 0)."),
    ],
)
def test_a_wait_for_a_long_phase_is_a_hang_only_after_minutes(tmp_path, phase, until_ms, severity, verdict):
    job = Stalling().stall([0], (phase, {}), until_ms=until_ms)
    report = analyze(saved(tmp_path, job.stall([1, 2, 3], job.all_reduce(), until_ms=until_ms).text()))
    first = report.findings[0]
    assert (first.kind, first.severity, first.ranks, first.phase) == ("hang", severity, (0,), phase)
    assert report.verdict == verdict


def test_the_place_is_the_innermost_frame_of_the_users_code(tmp_path):
    finding = hang_in(saved(tmp_path, one_in_data().text()))
    assert (finding.phase, finding.location, finding.step) == ("data", "/job/loader.py:31", 2)
    assert finding.evidence["stack"] == STACK
    assert finding.evidence["waited_s"] == pytest.approx(30, abs=0.1)


@pytest.mark.parametrize("make", [one_in_data, pipeline, paused, lambda: all_in_it().finish()])
def test_pieces_measured_apart_give_the_same_finding(make, tmp_path):
    path = saved(tmp_path, b"".join(reversed(make().lines())))
    assert hang_in(path, max_bytes=6000) == hang_in(path)


@given(st.lists(st.integers(0, 1000), min_size=1, max_size=8), st.randoms())
def test_any_tree_of_waiting_ranks_leads_to_its_root(tmp_path_factory, choices, random):
    job = Stalling(len(choices) + 1)
    root, *others = order = random.sample(range(job.world_size), job.world_size)
    job.stall([root], DATA)
    for count, (rank, choice) in enumerate(zip(others, choices, strict=True), 1):
        awaited = order[choice % count]
        job.group(rank, f"pair{rank}", f"{rank},{awaited}")
        job.stall([rank], message("recv", awaited) if choice % 3 else ("barrier", collective(f"pair{rank}", 0, 2)))
    assert hang_in(saved(tmp_path_factory.mktemp("tree"), job.text())).ranks == (root,)


@given(st.sets(st.integers(0, 40)))
def test_rank_lists_read_back(ranks):
    assert rank_lists.parse(rank_lists.spell(ranks), 41) == ranks
