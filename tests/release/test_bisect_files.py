"""What bisect_sample 0.1.0 wrote still opens whole, and today's report has all of its keys."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import pyrobust
from pyrobust import bisect_sample
from pyrobust.failure import read_failures
from tests.release.diagnosis import stored_data

STORED = Path(stored_data.__file__).parent
REPORT = json.loads((STORED / "report.json").read_text())


@pytest.fixture
def bisect(tmp_path, monkeypatch):
    monkeypatch.chdir(STORED)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setitem(sys.modules, "stored_data", stored_data)

    def run(name, *options):
        path = tmp_path / "report.json"
        assert bisect_sample.main([f"stored_data.py:{name}", "--json", str(path), *options]) == 1
        return json.loads(path.read_text())

    return run


def test_a_stored_report_opens_whole():
    failures = read_failures(STORED / "report.json")
    assert [failure.index for failure in failures] == [3, 9, 18, 12]
    for failure, record in zip(failures, REPORT["failures"]):
        assert record.items() <= failure.to_json().items()
    loader = pyrobust.DataLoader(range(24), 24, exclude=STORED / "report.json")
    assert set(range(24)) - set(next(iter(loader)).tolist()) == {3, 9, 12, 18}


def keys_of(value, path=()):
    """Every key, with the type of its value. The names of arrays are data, and no keys."""
    if isinstance(value, list):
        return {key for item in value for key in keys_of(item, path)}
    if isinstance(value, dict) and path[-1:] not in (("arrays",), ("other_samples",)):
        return {key for name, item in value.items() for key in keys_of(item, (*path, name))}
    return {(path, type(value).__name__)}


def test_the_same_data_gets_the_same_report(bisect):
    def essence(report):
        fields = ("index", "kind", "exception", "phase", "outcome", "location", "dataset_length")
        return (
            [report[name] for name in ("format", "verdict", "complete", "command")],
            [(f["verdict"], f.get("indices"), f["failures"]) for f in report["findings"]],
            [[failure[name] for name in fields] for failure in report["failures"]],
            report["scans"][0]["survey"]["keys"],
        )

    report = bisect("faults")
    assert keys_of(REPORT) - keys_of(report) == set()
    assert essence(report) == essence(REPORT)


@pytest.mark.parametrize("name", ["Clouds", "shuffled", "seeded"])
def test_a_stored_scan_resumes(bisect, tmp_path, capfd, name):
    state = shutil.copy(STORED / f"resume-{name}.json", tmp_path)
    report = bisect(name, "--workers=1", "--resume", state)
    assert "resuming after 192 samples" in capfd.readouterr().err
    assert sorted(failure["index"] for failure in report["failures"]) == [30, 333]
    (scan,) = report["scans"]
    assert (report["complete"], scan["loads"], scan["survey"]["samples"]) == (True, 400, 398)
    assert sorted(outlier["indices"] for outlier in scan["survey"]["outliers"]) == [[50], [350]]
