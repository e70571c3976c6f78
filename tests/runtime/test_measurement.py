"""A device's bandwidth and launch cost, as the cost model gets them."""

from dataclasses import replace

import pytest

from cldnn.runtime import measurement
from support.devices import HOPPER


def test_they_are_measured_once_for_a_driver(engine, tmp_path, monkeypatch):
    monkeypatch.setenv("CLDNN_CACHE_DIR", str(tmp_path))
    backend = engine._backend
    first = measurement.with_measurements(backend, backend._reported)
    monkeypatch.setattr(measurement, "copying_speeds", lambda *_: (1.0, 2.0))
    assert measurement.with_measurements(backend, backend._reported) == first
    assert measurement.with_measurements(backend, replace(backend._reported, driver="newer")).bandwidth == 1


def test_the_figures_follow_from_the_times(engine, monkeypatch):
    device = replace(engine._backend._reported, max_allocation=2**20)
    monkeypatch.setattr(measurement, "_least_seconds", lambda _, launches: len(launches) * 2.0**-10)
    # Each launch reads a buffer and writes another.
    assert measurement.copying_speeds(engine._backend, device) == pytest.approx((2 * 2**20 / 2**-10, 2**-10))


def test_a_measurement_replaces_a_nominal_figure_that_is_far_off():
    def measured(factor):
        figures = factor * HOPPER.bandwidth, factor * HOPPER.launch_seconds
        device = replace(HOPPER, measured_bandwidth=figures[0], measured_launch_seconds=figures[1])
        return device.bandwidth / HOPPER.bandwidth, device.launch_seconds / HOPPER.launch_seconds

    assert [*map(measured, (0.25, 0.7, 1.5, 4))] == [(0.25, 0.25), (1, 1), (1, 1), (4, 4)]
