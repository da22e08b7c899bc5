"""Pages as Chromium shows them."""

import dataclasses
import os
import re
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest
from support import tank
from support.boards import need_board
from support.browser import CHROMIUM, TWO_FRAMES, Browser
from support.commands import facts
from support.export_samples import commands, policy_of
from support.samples import random_network

import edgeevo as ee
from edgeevo.core.model.network import Node
from edgeevo.core.model.wiring import Label, Scaled, Wiring
from edgeevo.report.sections.replay import SCENES
from edgeevo.sim.plants.compile import compile_plant
from edgeevo.sim.tasks import BUILT_IN

STORED = Path(__file__).parents[1] / "stored/1"
HOSTILE = [
    "</script><script>window.hit = 1</script>",
    '"><img src=x.png onerror="window.hit = 1">',
    "' onload='window.hit = 1",
    "{{ 7 * 7 }} {% if %} ${hit} &amp; <!--",
    "</title></style></svg><b id=hit>",
]
PHONE = {"width": 390, "height": 700}  # what the browser's own bars leave of 844
LONG = "temperature_of_the_cooling_water_at_the_second_outlet"
# Each piece of text that lies outside its card or the screen, or that a box clips or scrolls.
CUT_OFF = """(() => {
  document.querySelectorAll("details").forEach((each) => (each.open = true));
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  const [range, found] = [document.createRange(), []];
  while (walker.nextNode()) {
    range.selectNodeContents(walker.currentNode);
    const [box, parent] = [range.getBoundingClientRect(), walker.currentNode.parentElement];
    if (!box.width || parent.closest("#scene, select")) continue;
    const card = parent.closest("section, .answer, .tile, body").getBoundingClientRect();
    let cut = box.left < Math.max(card.left, 0) || box.right > Math.min(card.right, innerWidth);
    for (let each = parent; each; each = each.parentElement) {
      cut ||= getComputedStyle(each).overflowX != "visible" && each.scrollWidth > each.clientWidth;
    }
    if (cut) found.push(walker.currentNode.data);
  }
  return found;
})()"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not CHROMIUM:
        (pytest.fail if "CI" in os.environ else pytest.skip)("chromium is not installed")
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture(scope="module")
def swing_up(tmp_path_factory):
    run = shutil.copytree(STORED / "neat", tmp_path_factory.mktemp("run") / "a")
    return ee.write_report(run, stress=False)


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """With long names, every section, and two board tests."""
    need_board("stm32f4")
    folder = tmp_path_factory.mktemp("crowded") / f"run_of_the_{LONG}"
    task = dataclasses.replace(
        tank.task,
        observations=[ee.Signal(LONG, "degrees Celsius")],
        action=ee.Continuous(-1, 1, name=f"valve_for_the_{LONG}", unit="litres a minute"),
        equilibrium=(0.0,),
    ).with_imperfections(noise={LONG: 0.001})
    policy, other = tank.proportional(task, -0.2), folder / f"{LONG}.json"
    wiring = msgspec.structs.replace(policy.wiring, observations=(Label(LONG, "degrees Celsius"),))
    policy = dataclasses.replace(policy, wiring=wiring)
    ee.save_policy(policy, folder / "policy.json")
    ee.save_policy(policy, other)
    for controller in policy, ee.to_int16(policy, task, max_loss=1):
        ee.keep_board_test(folder, ee.run_in_the_loop(controller, task, episodes=2))
    return ee.write_report(folder, task=task, beside=other, episodes=4)


def page_of(task, folder, labels=None):
    """Of a random recurrent policy."""
    signals, stage = compile_plant(task).signals, task.action.stage()
    labels = labels or [Label(each.name, each.unit) for each in signals]
    wiring = Wiring(tuple(labels), tuple(map(Scaled, range(len(signals)))), stage)
    rng, shape = np.random.default_rng(0), {"recurrent": True, "activations": ("tanh", "tanh")}
    policy = ee.Policy(wiring, random_network(rng, len(signals), stage.outputs, 3, **shape))
    ee.save_policy(policy, folder / "policy.json")
    return ee.write_report(folder, task=task, episodes=2, stress=False)


def shown(browser):
    return browser.js(
        """({
          step: scrubber.valueAsNumber,
          scene: document.querySelector("#scene")?.innerHTML,
          cursors: [...document.querySelectorAll(".take:not([hidden]) .cursor")].map(
            (cursor) => parseFloat(cursor.getAttribute("x1"))),
          readings: [...document.querySelectorAll(".take:not([hidden]) [data-column]")].map(
            (reading) => Number(reading.textContent)),
        })"""
    )


def assert_quiet(browser, page):
    assert browser.complaints == []
    assert browser.requests == [page.as_uri()]


def test_the_replay_plays_pauses_and_follows_the_mouse(browser, swing_up):
    browser.open(swing_up)
    start = shown(browser)
    browser.click("#play")
    browser.js(f"(async () => {{ while (scrubber.valueAsNumber < 3) await {TWO_FRAMES} }})()")
    browser.js("document.querySelector('#play').textContent == 'Pause' && play.click()")
    paused = shown(browser)
    assert start["step"] == 0 < paused["step"] and paused["scene"] != start["scene"]
    browser.js(f"{TWO_FRAMES}.then(() => {TWO_FRAMES})")
    assert shown(browser) == paused

    for control, share in (("#scrubber", 0.5), (".take .plot", 0.25)):
        browser.click(control, share)
        assert shown(browser)["cursors"] == pytest.approx([100 * share] * 7, abs=2)
    median = shown(browser)
    assert np.hypot(*median["readings"][2:4]) == pytest.approx(1, abs=1e-3)  # cosine and sine
    browser.click(".choices label:nth-child(2)")
    assert shown(browser)["readings"] != median["readings"]
    assert_quiet(browser, swing_up)


def test_it_fits_a_phone_and_follows_the_colour_scheme(browser, swing_up):
    brightness = {}
    for scheme in ("light", "dark"):
        browser.open(swing_up, width=360, scheme=scheme)
        assert browser.js("document.documentElement.scrollWidth") == 360
        style = browser.js("(s => s.color + s.backgroundColor)(getComputedStyle(document.body))")
        ink, paper = np.reshape(list(map(int, re.findall(r"\d+", style))), (2, 3)).mean(axis=1)
        brightness[scheme] = paper - ink
    assert brightness["light"] > 150 and brightness["dark"] < -150


@pytest.mark.parametrize("screen", [PHONE, {"width": 1280, "height": 600}], ids=["phone", "laptop"])
def test_the_first_screen_answers_four_questions(browser, swing_up, screen):
    browser.open(swing_up, **screen)
    answers = browser.js(
        """[...document.querySelectorAll(".answer")].map((each) =>
          [each.querySelector("dt").textContent, each.getBoundingClientRect().bottom])"""
    )
    questions, bottoms = zip(*answers, strict=True)
    assert questions == (
        "Does it work?",
        "Does it fit?",
        "How does it compare?",
        "Which file do I take?",
    )
    assert max(bottoms) <= screen["height"]


def test_on_a_phone_no_table_or_name_is_cut_off(browser, swing_up, crowded):
    for page in swing_up, crowded:
        browser.open(page, **PHONE)
        assert browser.js(CUT_OFF) == []
        assert browser.js("document.documentElement.scrollWidth") == PHONE["width"]
    assert browser.js("document.querySelector('.names.input').innerText") == LONG
    browser.js("document.querySelector('.names.input').style.whiteSpace = 'nowrap'")
    assert LONG in browser.js(CUT_OFF)  # so the search can fail


def test_scrolling_over_a_plot_does_not_move_the_replay(browser, swing_up):
    browser.open(swing_up, **PHONE)
    plot = ".take figure:nth-child(5) .plot"
    for scroll in (lambda: browser.wheel(plot, 90), lambda: browser.swipe(plot, 12, -120)):
        browser.js(f"document.querySelector('{plot}').scrollIntoView({{block: 'center'}})")
        before = browser.js("scrollY")
        scroll()
        waiting = f"for (let n = 0; n < 300 && scrollY == {before}; n++) await {TWO_FRAMES}"
        browser.js(f"(async () => {{ {waiting} }})()")
        assert browser.js("scrollY") > before and shown(browser)["step"] == 0

    browser.open(swing_up, **PHONE)
    browser.swipe(plot, 0, 0)
    assert shown(browser)["cursors"][0] == pytest.approx(50, abs=1)
    browser.swipe(plot, 70, 5)
    assert shown(browser)["cursors"][0] > 70
    assert_quiet(browser, swing_up)


def test_the_network_says_how_its_inputs_are_scaled_and_works_by_keyboard(browser, tmp_path):
    features = Scaled(0, -2, 4, centre=1, gain=0.25), Scaled(1)
    nodes = [Node("tanh", 0.5, (1,), (3.0,)), Node("identity", 0.0, (0, 2), (-1.5, 2.0))]
    labels = Label("angle", "rad"), Label("speed")
    ee.save_policy(policy_of(features, commands((-1, 1)), nodes, labels), tmp_path / "policy.json")
    page = ee.write_report(tmp_path)
    browser.open(page)
    assert "Inputs, scaled" in browser.js("document.querySelector('#network').innerText")

    def after(*keys):
        browser.press(*keys)
        return browser.js("readout.innerText").splitlines()

    browser.js("document.querySelector('nav a:last-child').focus()")
    assert after("Tab") == [
        "angle: scaled as (x - 1) \N{MULTIPLICATION SIGN} 0.25, with x in rad, "
        "after clipping to -2 and 4",
        "angle to u: -1.5",
    ]
    assert after("ArrowDown", "ArrowDown")[1:] == ["speed to node 0: 3"]
    assert after("ArrowRight") == ["node 0: tanh, bias 0.5", "speed to node 0: 3", "node 0 to u: 2"]
    assert browser.js("document.querySelectorAll('.link.other').length") == 1
    assert after("ArrowRight")[0] == "u: identity, bias 0"
    assert after("ArrowLeft", "ArrowLeft", "ArrowUp")[0].startswith("angle")
    browser.press("Tab")
    assert browser.js("document.activeElement.tagName") == "SUMMARY"
    browser.click(".node.output circle")
    assert after()[0].startswith("u:")
    assert_quiet(browser, page)


def test_every_built_in_task_has_a_scene():
    assert BUILT_IN.keys() <= SCENES.keys()


@pytest.mark.parametrize("name", {SCENES[name]: name for name in BUILT_IN}.values())
def test_each_scene_moves(browser, tmp_path, name):
    page = page_of(ee.load_task(name), tmp_path)
    browser.open(page)
    scenes = browser.js(
        """[0, 1, scrubber.max >> 1, scrubber.max].map((step) => {
          scrubber.value = step;
          scrubber.dispatchEvent(new Event("input"));
          return scene.innerHTML;
        })"""
    )
    assert len(set(scenes)) > 1 and not re.search("NaN|undefined|Infinity", "".join(scenes))
    assert_quiet(browser, page)


def test_names_and_units_stay_text(browser, tmp_path, capsys):
    pendulum = ee.load_task("pendulum")
    task = dataclasses.replace(
        pendulum,
        action=ee.Continuous(-2, 2, name=HOSTILE[3], unit=HOSTILE[4]),
        baselines={name: lambda task, seeds: np.arange(len(seeds)) for name in HOSTILE},
        source=HOSTILE[4],
    )
    folder = tmp_path / HOSTILE[1]
    page = page_of(task, folder, [Label(*HOSTILE[index : index + 2]) for index in range(3)])
    browser.open(page)
    browser.click("#scrubber")
    assert browser.js("document.title") == f"{HOSTILE[4]} · edgeevo"
    for section in ("#replay", "#baselines", "#network"):
        text = browser.js(f"document.querySelector('{section}').textContent")
        assert all(name in text for name in HOSTILE), section
    assert browser.js("[typeof hit, document.scripts.length, document.images.length]") == [
        "undefined",
        1,
        0,
    ]
    assert_quiet(browser, page)

    # An error's message quotes the plant's path.
    policy = (folder / "policy.json").read_text()
    origin = '"origin": {"task": "<img src=x.png>.py:task"}'
    (folder / "policy.json").write_text(policy.replace('"origin": {}', origin))
    browser.open(Path(facts(capsys, "report", folder)["report"]))
    assert "<img src=x.png>.py" in browser.js("document.querySelector('.notice').textContent")
    assert_quiet(browser, page)


def test_names_and_units_stay_text_in_the_stress_test(browser, tmp_path):
    task = dataclasses.replace(
        tank.task,
        observations=[ee.Signal(*HOSTILE[:2])],
        action=ee.Continuous(-1, 1, unit=HOSTILE[2]),
    ).with_imperfections(noise={HOSTILE[0]: 0.001})
    ee.save_policy(tank.proportional(task, -0.5), tmp_path / "policy.json")
    other = shutil.copy(tmp_path / "policy.json", tmp_path / HOSTILE[1])
    page = ee.write_report(tmp_path, task=task, beside=other, episodes=2)
    browser.open(page, width=360)
    text = browser.js("document.querySelector('#stress').textContent")
    assert all(name in text for name in HOSTILE[:3])
    assert HOSTILE[0] in browser.js("document.querySelector('.imperfections').textContent")
    assert browser.js("document.documentElement.scrollWidth") == 360
    assert_quiet(browser, page)


def test_what_is_put_into_a_page_neither_runs_nor_loads(browser, swing_up, tmp_path):
    """The second line of defence, which also shows that `complaints` can be heard."""
    (tmp_path / "near.js").write_text("window.hit = 1")
    page, smuggled = tmp_path / "page.html", "<script>hit = 1</script><script src=near.js></script>"
    page.write_text(swing_up.read_text().replace("<main>", f"<main>{smuggled}"))
    browser.open(page)
    assert browser.js("typeof hit") == "undefined" and len(browser.complaints) == 2
