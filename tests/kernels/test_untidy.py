"""Files as torch.profiler and its users really leave them."""

import gzip
import json
import random

import msgspec
import pytest

from mgprof_analyzer.errors import InputError
from mgprof_analyzer.pipeline import analyze
from mgprof_analyzer.readers.kineto import scanner
from tests.kernels.fuzzing import check, damaged, seed_traces
from tests.kernels.traces import A100, ADD, BF16_GEMM, Rank, data_parallel, measured, reading, repeating, train

RANKS = [rank.text() for rank in data_parallel([3000, 5000])]
CLEAN = RANKS[1]


@pytest.fixture(params=[300, 1 << 20], ids=["many blocks", "one block"])
def blocks(request, monkeypatch):
    monkeypatch.setattr(scanner, "BLOCK_BYTES", request.param)


def contents(*texts):
    with reading(*texts) as (store, intake):
        tables = [store.db.sql(f"FROM {table} ORDER BY ALL").fetchall() for table in ("spans", "gpu_events")]
        return tables, intake


def shuffled(text):
    trace = json.loads(text)
    random.Random(0).shuffle(trace["traceEvents"])
    return json.dumps(trace).encode()


FORMS = {
    "crlf": lambda text: text.replace(b"\n", b"\r\n"),
    "byte-order mark": lambda text: b"\xef\xbb\xbf" + text,
    "log before": lambda text: b"[rank1] saving {the} trace\n" + text,
    "log after": lambda text: text + b"\ndone [1/1]\n",
    "compact": lambda text: json.dumps(json.loads(text), separators=(",", ":")).encode(),
    "pretty and sorted": lambda text: json.dumps(json.loads(text), indent=4, sort_keys=True).encode(),
    "metadata last": lambda text: json.dumps(dict(reversed(json.loads(text).items()))).encode(),
    "shuffled": shuffled,
    "twice": lambda text: text + b"\n" + text,
    "unescaped file name": lambda text: text.replace(b"t.json", b'C:\\Users\\"x".json'),
    "empty argument": lambda text: text.replace(b'"device": 0,', b'"device": 0, "Process Group Description": ,'),
    "infinite argument": lambda text: text.replace(b'"device": 0,', b'"blocks per SM": inf, "device": 0,'),
    "rank as a float": lambda text: text.replace(b'"rank": 1', b'"rank": 1.0'),
    "trailing comma": lambda text: text.replace(b"\n],", b",\n],"),
}


@pytest.mark.parametrize("form", FORMS)
def test_untidy_forms_give_the_same_tables(blocks, form):
    tables, intake = contents(FORMS[form](CLEAN))
    assert tables == contents(CLEAN)[0]
    assert (intake.skipped_lines, intake.set_aside) == (0, 0)


def test_concatenated_ranks_are_told_apart(blocks):
    assert contents(b"".join(RANKS))[0] == contents(*RANKS)[0]


def test_a_bare_array_of_events_is_read(blocks):
    (_, gpu_events), _ = contents(json.dumps(json.loads(CLEAN)["traceEvents"]).encode())
    assert len(gpu_events) == 24


@pytest.mark.parametrize("flaw", [b'a "quoted" name', b'one " quote', b"stray \xff byte", b"back\\slash", b"tab\there"])
def test_an_invalid_name_costs_one_event_and_its_line_is_given(blocks, flaw):
    before, _, after = CLEAN.rpartition(BF16_GEMM.encode())
    (_, gpu_events), intake = contents(before + flaw + after)
    line = before.count(b"\n") + 1
    assert (len(gpu_events), intake.skipped_lines, intake.first_skipped) == (23, 1, f"t.json:{line}")


@pytest.mark.parametrize("extra", [0, 2, 40])
def test_a_cut_off_trace_keeps_what_came_before(blocks, extra):
    cut = CLEAN.rindex(b",\n", 0, CLEAN.index(b"ProfilerStep#14"))
    (spans, gpu_events), intake = contents(CLEAN[: cut + extra])
    assert (len(gpu_events), intake.skipped_lines) == (16, 1)
    assert {span[1] for span in spans} == {1}  # the rank


def test_a_cut_off_gzip_is_analysed(tmp_path):
    packed = gzip.compress(repeating(train, steps=200).text())
    (tmp_path / "t.json.gz").write_bytes(packed[: len(packed) // 2])
    report = analyze([tmp_path / "t.json.gz"])
    assert 50 < report.run.steps < 150
    assert report.input.skipped_lines == 1


def test_a_copy_counts_once(tmp_path):
    (tmp_path / "a.json").write_bytes(CLEAN)
    once = analyze([tmp_path])
    (tmp_path / "b.json.gz").write_bytes(gzip.compress(CLEAN))
    assert msgspec.to_builtins(analyze([tmp_path])) == msgspec.to_builtins(once)


def test_the_cycles_of_a_schedule_add_up(tmp_path):
    for steps in (range(2, 5), range(7, 9)):
        data_parallel([3000], steps)[0].save(tmp_path, f"{steps.start}.json")
    report = analyze([tmp_path])
    assert (report.run.steps, report.ranks["0"].steps, report.ranks["0"].gpu.kernels) == (5, 5, 20)
    assert (report.hotspots[0].count, report.hotspots[0].per_step) == (10, 2)


def test_two_jobs_in_one_folder_are_refused(tmp_path):
    for forward_us in (3000, 4000):
        data_parallel([forward_us])[0].save(tmp_path, f"{forward_us}.json")
    with pytest.raises(InputError, match=r"3000\.json and .*4000\.json are different traces of the same steps"):
        analyze([tmp_path])


@pytest.mark.parametrize(("start", "duration"), [(2_000_000, -5), (-3, 5), (1e300, 5), (2_000_000, 1e300), (4e15, 5)])
def test_absurd_times_are_set_aside(start, duration):
    rank = repeating(train)
    rank.add("kernel", ADD, start, duration)
    tables, intake = contents(rank.text())
    assert (intake.set_aside, len(tables[1])) == (1, 9)


def test_nanoseconds_survive_on_epoch_timestamps():
    rank = Rank()
    rank.add("kernel", ADD, "FIRST", 1.001)
    rank.add("kernel", ADD, "SECOND", 1.001)
    text = rank.text().replace(b'"FIRST"', b"1712195495521299.001").replace(b'"SECOND"', b"1712195495521301.103")
    with reading(text) as (store, _):
        starts = store.db.sql("SELECT start_ns FROM gpu_events ORDER BY 1").fetchall()
    assert starts == [(1712195495521299001,), (1712195495521301103,)]


def test_a_trace_of_kernels_alone_is_measured():
    rank = repeating(train)
    rank.events = [event for event in rank.events if event["cat"] == "kernel"]
    assert measured(rank).gpu.compute_s == pytest.approx(3 * 9100e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b'{"schemaVersion": 1, "deviceProperties": [], "traceEvents": []}', "holds no events"),
        (b'{"traceEvents": [{"ph": "X", "name": "a "b""}]}', r"invalid JSON at .*t\.json:1"),
        (b'{"traceEvents": [{"ph": "X", "args": {"x": ' + b"[" * 100_000 + b"}}]}", "invalid JSON"),
        (CLEAN.replace(b'"rank": 1', b'"rank": 1000000000'), "states a rank outside"),
    ],
    ids=["no events", "only invalid ones", "deep", "rank"],
)
def test_nothing_usable_is_an_error_with_the_cause(tmp_path, text, message):
    (tmp_path / "t.json").write_bytes(text)
    with pytest.raises(InputError, match=message):
        analyze([tmp_path / "t.json"])


@pytest.mark.parametrize("flaw", [{"id": []}, {"name": "\ud800"}, {"numSms": 10**30}, {"warpSize": 0}])
def test_odd_device_properties_cost_nothing_else(flaw):
    assert measured(repeating(train, device=A100 | flaw)).gpu.kernels == 9


def test_limits_are_refused(monkeypatch):
    rank = Rank()
    for depth in range(3000):
        rank.add("cpu_op", "aten::mm", 10 + depth, 2 * (3000 - depth))
    rank.add("cpu_op", "aten::mm", 9000, 1)
    with pytest.raises(InputError, match=r"t\.json: events nest more than 2000 deep"):
        contents(rank.text())
    monkeypatch.setattr(scanner, "MAX_EVENT_BYTES", 1 << 20)
    with pytest.raises(InputError, match=r"t\.json:\d+: an event or the metadata is over 1 MB long"):
        contents(CLEAN.replace(b"ProfilerStep#12", b"x" * (3 << 20)))


def test_damaged_traces_give_a_report_or_a_message(tmp_path):
    seeds = seed_traces()
    outcomes = [check(damaged(seeds, random.Random(seed)), tmp_path) for seed in range(25)]
    assert sum(outcomes) > 15
