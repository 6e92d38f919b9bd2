"""`d3st doctor` passes on a sound machine, and each kind of fault fails it."""

import json
import socket
from pathlib import Path

import jax
import pytest

from d3st_jax.diagnostics import checks, checkup
from d3st_jax.families.t5 import layers

STORED = Path(__file__).parents[1] / "fixtures/stored/diagnostics-1/doctor.json"


@pytest.fixture(scope="module")
def shared():
    jax.config.update("jax_disable_most_optimizations", True)  # Which halves the compiling.
    yield checks.Checks()
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def doctor(d3st, shared, monkeypatch, tmp_path):
    """Runs the command, on programs that the tests compile just once."""
    monkeypatch.setattr(checkup, "Checks", lambda: shared)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("It used the network."))
    monkeypatch.chdir(tmp_path)

    def run(*only):
        if only:
            chosen = {name: shared.by_name()[name] for name in only}
            monkeypatch.setattr(shared, "by_name", lambda: chosen)
        status, printed, _ = d3st("doctor")
        return status, printed, json.loads(Path("d3st-doctor.json").read_text())

    return run


def test_this_machine_passes(doctor, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "a secret")
    status, printed, report = doctor()
    assert (status, {check["status"] for check in report["checks"]}) == (0, {"passed"}), printed
    stored = json.loads(STORED.read_text())
    assert report.keys() >= stored.keys()
    assert {c["name"] for c in report["checks"]} >= {c["name"] for c in stored["checks"]}
    assert report["versions"]["jax"] == jax.__version__
    assert "FLOP utilisation" in printed and "a secret" not in str(report)


def test_a_kernel_without_the_biass_gradient_fails(doctor, monkeypatch, request):
    def faulty(queries, seen, view):
        return layers.attend(queries, seen, view._replace(bias=jax.lax.stop_gradient(view.bias)))

    monkeypatch.setattr(layers, "attend_fused", faulty)
    jax.clear_caches()  # A layer is traced once for all programs.
    request.addfinalizer(jax.clear_caches)
    status, printed, report = doctor("fused attention")
    assert (status, report["passed"], "by 1.0e+00" in printed) == (1, False, True)


def test_a_checkpoint_that_comes_back_changed_fails(doctor, monkeypatch):
    def changed(*arguments, restore=checks.restore_checkpoint):
        return (state := restore(*arguments))._replace(step=state.step + 1)

    monkeypatch.setattr(checks, "restore_checkpoint", changed)
    status, printed, _ = doctor("save and resume")
    assert (status, "not read back" in printed) == (1, True)


def test_a_crash_is_reported_and_the_other_checks_go_on(doctor, monkeypatch):
    monkeypatch.setattr(checks, "unused_gpu", lambda: 1 / 0)
    status, _, report = doctor("devices", "sharding")
    crashed, after = report["checks"]
    assert (status, crashed["status"], after["status"]) == (1, "failed", "passed")
    assert "ZeroDivisionError" in crashed["traceback"]


def test_a_result_that_is_not_a_number_fails():
    difference = checks._difference([1.0, float("nan"), 1.0], [1.0, 1.0, 1.0])
    assert checks._within("It differs", difference, 1.0).status == "failed"
