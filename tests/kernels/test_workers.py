"""Ranks that are decoded in other processes give the report that one process gives."""

import gzip
from pathlib import Path

import psutil
import pytest

from mgprof_analyzer.errors import InputError
from mgprof_analyzer.pipeline import analyze
from mgprof_analyzer.readers.kineto import decoding, workers
from tests.kernels.traces import data_parallel


@pytest.fixture
def job(tmp_path):
    folder = tmp_path / "job"
    folder.mkdir()
    for number, rank in enumerate(data_parallel([3000, 3000, 5000, 3000, 3000])):
        (folder / f"rank{number}.json").write_bytes(rank.text())
    return folder


@pytest.fixture
def side_by_side(monkeypatch):
    """Gives the report, and the files that the calling process had to decode."""

    def analyze_with_workers(folder):
        own, original = [], decoding.decode

        def decode(stream, name, **options):
            own.append(Path(name).name)
            return original(stream, name, **options)

        with monkeypatch.context() as patch:
            patch.setattr(workers, "WORTH_STARTING_BYTES", 1)
            patch.setattr(workers, "THREADS", 2)
            patch.setattr(decoding, "decode", decode)
            return analyze([folder]), own

    return analyze_with_workers


def test_workers_decode_every_sound_file(job, side_by_side):
    assert side_by_side(job) == (analyze([job]), [])


def test_a_cut_off_file_is_read_and_named_as_ever(job, side_by_side):
    whole = job / "rank1.json"
    (job / "rank1.json.gz").write_bytes(gzip.compress(whole.read_bytes())[:-200])
    whole.unlink()
    report, own = side_by_side(job)
    assert (report, own) == (analyze([job]), ["rank1.json.gz"])
    assert any("rank1.json.gz is cut off" in note for note in report.notes)


@pytest.mark.parametrize("start_up", ["print('hello')", "import os; os._exit(9)"], ids=["prints", "dies"])
def test_a_failing_worker_costs_no_rank(job, side_by_side, tmp_path, monkeypatch, start_up):
    (tmp_path / "sitecustomize.py").write_text(start_up)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    report, own = side_by_side(job)
    assert report == analyze([job])
    assert len(own) == 5


def test_a_refusal_leaves_no_worker_behind(job, side_by_side):
    (job / "rank0-again.json").write_bytes(data_parallel([4000, 4000])[0].text())
    before = psutil.Process().children()
    with pytest.raises(InputError, match="different traces of the same steps"):
        side_by_side(job)
    assert set(psutil.Process().children()) <= set(before)
