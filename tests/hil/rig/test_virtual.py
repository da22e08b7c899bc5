"""The virtual rig's process: how a plant reaches it, and how it keeps in step with the host."""

import dataclasses
import sys
import time

import cloudpickle
import pytest
from support import rigs
from support.boards import need_board
from support.modules import import_by_path

import edgeevo as ee
from edgeevo.hil.rig.telemetry import Ending

GOOD = rigs.controller(0.0, feedback=-1.5)


def rewards_on_a_rig(task):
    need_board("stm32f4")
    with ee.open_rig(task) as rig:
        return rig.episode(GOOD, task).rewards.tolist()


# The second name's package can be imported, but has no such module.
@pytest.mark.parametrize("name", ["checks.test_slider", "json.test_slider"])
def test_a_plant_from_a_module_that_is_not_on_the_path_plays_the_same(name, monkeypatch):
    plant = import_by_path(name, rigs.__file__, monkeypatch).slider
    assert rewards_on_a_rig(plant) == rewards_on_a_rig(rigs.slider)
    assert not {name, "checks"} & cloudpickle.list_registry_pickle_by_value()


def test_a_module_that_cannot_be_sent_either_is_named(tmp_path, monkeypatch):
    (tmp_path / "needs_gears.py").write_text("import gears\ndef reset(p, random): return 0.5, 0.0")
    monkeypatch.syspath_prepend(tmp_path)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "gears", rigs)
        reset = import_by_path("needs_gears", tmp_path / "needs_gears.py", monkeypatch).reset
    with pytest.raises(ee.InputError, match="cannot import 'gears'"):
        rewards_on_a_rig(dataclasses.replace(rigs.slider, reset=reset))


def test_the_retries_of_a_busy_host_do_not_run_the_rig_into_its_timeout(monkeypatch):
    need_board("stm32f4")
    task = dataclasses.replace(rigs.slider, max_steps=100)
    with ee.open_rig(task) as rig:
        port = rig._link._serial
        write = port.write

        def write_with_retries(request):
            for _ in range(5):
                write(request)
                time.sleep(0.02)

        monkeypatch.setattr(port, "write", write_with_retries)
        assert rig.episode(GOOD, task).ending == Ending.TIME_LIMIT
