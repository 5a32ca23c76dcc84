import json
from collections import defaultdict

import pytest

from otel_mgprof import schema
from otel_mgprof.schema import COMM_ASYNC, COMM_BYTES, COMM_GROUP, COMM_PEER, COMM_SEQ
from tests.capture.traces import JOBS, assert_well_formed, read, run

RANKS = range(4)
LAYER_BYTES = (8 * 8 + 8) * 4
only_gloo = pytest.mark.parametrize("backend", ["gloo"], indirect=True)


@pytest.fixture(scope="module", params=["gloo", pytest.param("nccl", marks=pytest.mark.gpu)])
def backend(request):
    return request.param


@pytest.fixture(scope="module")
def job(tmp_path_factory, backend):
    folder = tmp_path_factory.mktemp(backend)
    finished = run(folder, "parallel.py", backend, OTEL_PYTHON_MGPROF_STALL_SECONDS=600)
    return json.loads(finished.stdout.splitlines()[-1]), read(folder)


@pytest.fixture
def spans(job):
    return job[1]


@pytest.fixture
def within(spans):
    def find(name, rank=0):
        (region,) = spans.of_rank(rank).named(name)
        return spans.inside(region)

    return find


def sizes(spans):
    return [(span.name, span[COMM_BYTES]) for span in spans.named(*schema.COLLECTIVES)]


def members(record):
    parts = ([int(end) for end in part.split("-")] for part in record[schema.GROUP_RANKS].split(","))
    return [rank for part in parts for rank in range(part[0], part[-1] + 1)]


def test_the_ranks_share_a_run_and_each_step_a_trace(spans):
    assert len(spans.runs()) == 1
    assert {(span.rank, span.resource[schema.WORLD_SIZE]) for span in spans} == {(rank, 4) for rank in RANKS}
    steps = spans.named("step")
    assert len(steps) == 4 * len({span.trace for span in steps}) == 4 * len({span.step for span in steps})
    assert_well_formed(spans)
    assert not any(spans.values(schema.OPEN))


def test_every_collective_appears_once_for_each_member(spans):
    groups = {record[COMM_GROUP]: members(record) for record in spans.named(schema.GROUP_RECORD)}
    assert len(spans.named(schema.GROUP_RECORD)) == sum(map(len, groups.values()))
    matched = defaultdict(list)
    for span in spans.named(*set(schema.COLLECTIVES) - {"send", "recv"}):
        matched[span[COMM_GROUP], span[COMM_SEQ]].append(span)
    for (group, seq), parts in matched.items():
        assert sorted(span.rank for span in parts) == groups[group]
        assert {(span.name, span[COMM_BYTES], span[schema.COMM_GROUP_SIZE]) for span in parts} == {
            (parts[0].name, parts[0][COMM_BYTES], len(parts))
        }
        assert seq == 0 or (group, seq - 1) in matched


def test_every_send_has_its_receive(spans):
    def key(span, sender, receiver):
        return span[COMM_GROUP], sender, receiver, span[COMM_SEQ], span[COMM_BYTES]

    sends = sorted(key(span, span.rank, span[COMM_PEER]) for span in spans.named("send"))
    assert sends == sorted(key(span, span[COMM_PEER], span.rank) for span in spans.named("recv"))
    assert len({send[:4] for send in sends}) == len(sends) > 0


@pytest.mark.parametrize("rank", RANKS)
def test_bytes_are_the_whole_buffer(within, rank):
    spans = within("every kind", rank)
    assert sizes(spans) == [
        ("all_reduce", 32), ("all_gather", 128), ("all_gather", 128), ("reduce_scatter", 128), ("all_to_all", 32),
        ("broadcast", 32), ("reduce", 32), ("gather", 128), ("scatter", 128), ("barrier", 0),
    ]  # fmt: skip
    assert spans.named("broadcast", "reduce", "gather", "scatter").values(COMM_PEER) == [1, 2, 3, 0]
    assert not any(spans.values(COMM_ASYNC))
    assert not spans.named("comm_wait")


def test_the_call_site_is_stated_once(spans, within):
    span = within("every kind").named("all_reduce")[0]
    site = spans.site_of(span)
    assert site[schema.CODE_FILE] == str(JOBS / "parallel.py")
    assert "imported_early(" in (JOBS / "parallel.py").read_text().splitlines()[site[schema.CODE_LINE] - 1]
    stated = spans.of_rank(0).named(schema.SITE_RECORD).values(schema.SITE)
    assert len(stated) == len(set(stated))


@only_gloo
def test_sparse_tensors_and_monitored_barriers(within):
    assert sizes(within("only gloo")) == [("barrier", 0), ("all_reduce", 8 * 4 + 8 * 8)]


def test_objects(within, backend):
    spans = within("objects")
    if backend == "nccl":  # the pickles are copied to the GPU and back
        spans = spans.named(*schema.COLLECTIVES)
    assert spans.names() == ["all_gather", "all_gather", "broadcast", "broadcast"]


def test_a_wait_names_its_collective(within):
    collective, wait = within("blocked").named("all_reduce", "comm_wait")
    assert collective[COMM_ASYNC]
    assert (wait[schema.WAIT_GROUP], wait[schema.WAIT_SEQ]) == (collective[COMM_GROUP], collective[COMM_SEQ])
    assert within("blocked", 3).named("all_reduce")[0].start < collective.end <= wait.end


@only_gloo
def test_completion_is_seen_before_the_wait(within):
    spans = within("overlapped")
    assert spans.names() == ["all_reduce", "all_reduce", "comm_wait", "comm_wait"]
    assert max(span.end for span in spans.named("all_reduce")) < spans.named("comm_wait")[0].start
    assert not any(spans.values(schema.COMM_END_IS_BOUND))


def test_functional_collectives_and_other_threads(within):
    assert within("functional").names() == ["all_reduce", "comm_wait"]
    (barrier,) = within("other thread").named("barrier")
    assert barrier[COMM_ASYNC] and barrier[schema.THREAD_ID]


def test_batched_messages_and_a_receive_from_any_source(within, backend):
    ring = within("ring")
    assert [(span.name, span[COMM_PEER], span[COMM_SEQ], span[COMM_ASYNC]) for span in ring.named("send", "recv")] == [
        ("send", 1, 0, True), ("recv", 3, 0, True), ("send", 1, 1, True), ("recv", 3, 1, True),
    ]  # fmt: skip
    waits = ["recv"] if backend == "nccl" else ["send", "recv"]  # NCCL has one Work for a batch
    assert ring.named("comm_wait").values(schema.WAIT_OP) == waits * 2
    (received,) = within("any source").named("recv")
    assert (received[COMM_PEER], received[COMM_SEQ], received[COMM_ASYNC]) == (3, 2, None)


def test_groups_have_names_of_their_own(within):
    assert within("subgroup").named("broadcast").values(COMM_PEER) == [2]
    assert len({group for rank in RANKS for group in within("mesh", rank).named("all_reduce").values(COMM_GROUP)}) == 4
    assert within("second world").named("barrier").values(COMM_GROUP) == ["world#2"]


@pytest.mark.parametrize(("name", "size"), [("ddp", 2), ("no_sync", 2), ("comm hook", 1)])
def test_ddp_buckets_and_the_wait_for_them(within, name, size):
    spans = within(name)
    buckets, (sync,), backward = spans.named("all_reduce"), spans.named("grad_sync"), spans.named("backward")[-1]
    assert sum(buckets.values(COMM_BYTES)) == size * LAYER_BYTES
    assert all(bucket[COMM_ASYNC] and backward.holds(bucket) for bucket in buckets)
    assert (sync.start, sync.end, sync.parent) == (buckets[-1].start, backward.end, backward.id)


def test_the_type_of_the_largest_messages_is_stated(spans):
    assert spans.of_rank(0).facts()[schema.OP_DTYPE + "reduce_scatter"] == "float32"


def test_fsdp(within, backend):
    spans = within("fsdp")
    assert len(spans.named("comm_wait")) == (6 if backend == "nccl" else 0)
    assert len(set(spans.named("all_gather").values(schema.SITE))) == 1
    assert sorted(sizes(spans)) == [("all_gather", LAYER_BYTES)] * 4 + [("reduce_scatter", LAYER_BYTES)] * 2
    assert not spans.named("grad_sync")
    assert len(within("sharded checkpoint").named("checkpoint")) == 1


@pytest.mark.parametrize("name", ["tensor parallel", "compiled"])
def test_tensor_parallelism(within, name):
    spans = within(name)
    assert sizes(spans) == [("all_reduce", 2 * 8 * 4)]
    assert spans.named("comm_wait").values(schema.WAIT_SEQ) == spans.named("all_reduce").values(COMM_SEQ)
    assert len(spans.named("forward")) == 1


def test_compilation_has_spans(spans):
    assert {span.rank for span in spans.named("compile")} == set(RANKS)


def test_a_middle_pipeline_stage(within):
    spans = within("pipeline", 1)
    assert sorted(sizes(spans)) == [("recv", 64)] * 8 + [("send", 64)] * 8
    assert len(spans.named("forward")) == len(spans.named("backward")) == 4


def test_a_pipelines_samples_are_all_its_micro_batches(spans):
    assert [spans.of_rank(rank).named("step")[-1][schema.SAMPLES] for rank in RANKS] == [8] * 4


def test_errors_and_lifetimes_are_untouched(job):
    observed = job[0]
    assert observed["refusal"].startswith(("RuntimeError: ProcessGroupGloo::allgather", "ValueError: "))
    assert observed["freed"] == [True, True]
