"""The loader on a virtual board, and the hooks for firmware that does more than answer."""

import re
import struct
from pathlib import Path

import msgspec
import numpy as np
import pytest
from support.boards import in_int16, need
from support.path_samples import SEVERAL, passing_on, path_policy, with_limits
from support.samples import random_network, random_policy

from edgeevo.core.model.activations import ACTIVATIONS
from edgeevo.core.model.network import Network, Node
from edgeevo.core.model.signal_stages import (
    STAGE_KINDS,
    DelayStage,
    DifferenceStage,
    IntegralStage,
    LastActionStage,
    LowPassStage,
    RateStage,
)
from edgeevo.core.model.wiring import Choice, Scaled, Wiring
from edgeevo.core.policy import Policy
from edgeevo.firmware_export.firmware import toolchain
from edgeevo.firmware_export.firmware.board import load_board
from edgeevo.firmware_export.firmware.link import build_firmware, firmware_sources, link_firmware
from edgeevo.firmware_export.firmware.toolchain import COMPILERS
from edgeevo.firmware_export.upload_format import (
    _KNOWN,
    NotUploadableError,
    max_uploadable_links,
    upload_image,
)
from edgeevo.hil.emulation.virtual_board import boot
from edgeevo.hil.loop.board_evaluator import connect
from edgeevo.hil.protocol.frames import FIRST_PIECE, Kind
from edgeevo.hil.protocol.transport import BoardResetError, RefusedError

STM32F4 = load_board("stm32f4")
SEEN = [0.5, -1.0, 0.25, 2.0]


def every_kind():
    for seed, action in enumerate(("choice", "lowest", "masked", "commands")):
        yield random_policy(seed, action=action)
        yield random_policy(seed, action=action, recurrent=True, grids=True)
    yield random_policy(0, observations=140, hidden=1, action="commands")  # asked in parts
    yield from map(path_policy, range(12))
    yield from map(
        with_limits, (path_policy(1), random_policy(0), random_policy(1, action="commands"))
    )
    wiring, rng = random_policy(0, action="commands").wiring, np.random.default_rng(0)
    for name in ACTIVATIONS:
        yield Policy(wiring, random_network(rng, 4, 2, 2, activations=(name, name), fill=0.9))


@pytest.mark.parametrize(("board", "compiler"), [("stm32f4", "gcc"), ("microbit", "zig")])
def test_every_kind_of_policy_matches_the_host_bit_for_bit(board, compiler, wrong_steps):
    """gcc would fuse operations on the first, and the second has soft float and alignment."""
    need(COMPILERS[compiler])
    with boot(build_firmware(None, load_board(board), compiler)) as virtual:
        assert not any(wrong_steps(virtual.port, each, rounds=8, slots=2) for each in every_kind())


def test_firmware_built_with_ofast_keeps_the_bits_and_refuses_nan(wrong_steps, monkeypatch):
    """Adafruit's nRF52 core builds so for a Cortex-M4F, and a sketch cannot change that."""
    need(COMPILERS["gcc"])
    monkeypatch.setattr(toolchain, "_FLAGS", toolchain._FLAGS + " -Ofast")
    built_in = with_limits(path_policy(1))
    sources = firmware_sources(built_in, STM32F4, uploads=True)
    with boot(link_firmware(sources, STM32F4, "gcc")) as virtual:
        assert not wrong_steps(virtual.port, built_in, rounds=24)
        assert not any(wrong_steps(virtual.port, each, rounds=8, slots=2) for each in every_kind())
        with connect(virtual.port) as board, pytest.raises(NotUploadableError, match="malformed"):
            board.agent.send_image(edited(-4, "<f", np.nan)(upload_image(SMALL).content))


def test_the_image_in_the_specification_does_what_it_says(blank):
    page = (Path(__file__).parents[3] / "docs" / "protocol.md").read_text(encoding="utf-8")
    image = bytes.fromhex("".join(re.findall(r"^image: (.+)$", page, re.MULTILINE)))
    with connect(blank.port) as board:
        board.agent.send_image(image)
        actions = board.agent.step([0, 1, 2], True, [[-0.1], [7.0], [np.nan]]).action
    assert actions.ravel() == pytest.approx([np.tanh(0.3), np.tanh(2.5), 0], abs=1e-6)
    assert re.search(r",\s".join(ACTIVATIONS), page)


def edited(at, kind, value):
    def edit(image):
        place = at % len(image)
        return image[:place] + struct.pack(kind, value) + image[place + struct.calcsize(kind) :]

    return edit


# Two features, a choice of three, and one group: each output reads both inputs.
SMALL = Policy(
    random_policy(0, observations=2).wiring,
    Network.from_nodes(2, 3, [Node("tanh", 0.5, (0, 1), (1.0, 2.0))] * 3),
)


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        pytest.param(edited(0, "B", 3), "feature", id="a later format"),
        pytest.param(edited(1, "B", 33), "feature", id="an unknown action stage"),
        pytest.param(edited(24, "<H", 2), "feature", id="an unknown feature"),
        pytest.param(edited(34, "<H", len(ACTIVATIONS)), "feature", id="an unknown activation"),
        pytest.param(edited(26, "<H", 2), "malformed", id="no such observation"),
        pytest.param(edited(40, "<H", 1), "malformed", id="a node reads itself"),
        pytest.param(edited(14, "<H", 4), "malformed", id="a node that is never computed"),
        pytest.param(edited(-4, "<f", np.nan), "malformed", id="NaN"),
        pytest.param(edited(-4, "<f", 2e12), "malformed", id="a weight that could overflow"),
        pytest.param(edited(80, "<f", 2), "malformed", id="a safe action out of range"),
        pytest.param(lambda image: image[:-4], "malformed", id="cut"),
        pytest.param(lambda image: image + bytes(4), "malformed", id="padded"),
    ],
)
def test_a_bad_upload_is_refused_and_the_old_policy_runs_on(blank, policy, edit, complaint):
    state = policy.new_state()
    with connect(blank.port) as board:
        agent, good = board.agent, upload_image(SMALL).content
        agent.send_image(good)
        agent.upload(policy)
        assert (agent.step([0], True, [SEEN]).action == policy.act(SEEN, state)).all()
        with pytest.raises(NotUploadableError, match=complaint):
            agent.send_image(edit(good))
        agent.link.request(Kind.UPLOAD, bytes([FIRST_PIECE]) + good[:50], 0)  # and broken off
        assert agent.identity.policy_hash == policy.digest
        assert (agent.step([0], False, [SEEN]).action == policy.act(SEEN, state)).all()


# Its derived signals' indices begin at byte 24, three for each, and their numbers at byte 64.
FILTERING = passing_on(
    [LastActionStage(), RateStage(0, 2.0), LowPassStage(2, 0.5), DelayStage(3, 2)], most_change=1.0
)


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        pytest.param(edited(24, "<H", len(STAGE_KINDS)), "feature", id="an unknown kind"),
        pytest.param(edited(26, "<H", 1), "malformed", id="no such action"),
        pytest.param(edited(32, "<H", 2), "malformed", id="a signal reads itself"),
        pytest.param(edited(34, "<H", 0), "malformed", id="a rate with nowhere to keep a reading"),
        pytest.param(edited(46, "<H", 0), "malformed", id="a delay of no steps"),
        pytest.param(edited(46, "<H", 65535), "no room", id="a delay longer than the bank"),
        pytest.param(edited(88, "<f", 2.5), "malformed", id="a filter that runs away"),
        pytest.param(edited(-12, "<f", -1), "malformed", id="a negative rate limit"),
        pytest.param(edited(22, "<H", 65535), "malformed", id="more signals than it lists"),
        pytest.param(edited(0, "B", 1), "feature", id="a path in the plain format"),
    ],
)
def test_a_bad_signal_path_is_refused(blank, edit, complaint):
    good = upload_image(FILTERING).content
    with connect(blank.port) as board:
        board.agent.send_image(good)
        with pytest.raises(NotUploadableError, match=complaint):
            board.agent.send_image(edit(good))


INTEGRATING = passing_on(
    [DifferenceStage(0, 1, 2.0, 4.0), IntegralStage(2, 0.1, 1.0)], observations=2
)


def test_a_difference_and_an_integral_are_validated_and_match_the_host_bit_for_bit(
    blank, wrong_steps
):
    good = upload_image(INTEGRATING).content
    limits = [good.index(struct.pack("<2f", *pair)) for pair in ((2, 4), (1, 0))]
    subtracts_itself, keeps_no_sum = edited(28, "<H", 2), edited(34, "<H", 0)
    with connect(blank.port) as board:
        for edit in (subtracts_itself, keeps_no_sum, *(edited(at, "<f", -1) for at in limits)):
            with pytest.raises(NotUploadableError, match="malformed"):
                board.agent.send_image(edit(good))
    assert wrong_steps(blank.port, INTEGRATING) == 0


def test_several_choices_are_validated(blank):
    """The indices begin with the number of parts. The last part is a masked choice of three."""
    wiring = Wiring(SMALL.wiring.observations * 2, (Scaled(0),), SEVERAL)
    good = upload_image(Policy(wiring, Network.from_nodes(1, 7, [Node("tanh", 0.5)] * 7))).content
    level, last = (good.index(struct.pack("<3f", *part)) for part in ((-3, 0, 7), (-1, 1, 3)))
    with connect(blank.port) as board:
        for edit in (
            *(edited(24, "<H", parts) for parts in (0, 3, 65535)),
            edited(26, "<H", 4),  # a mask with no choice
            edited(34, "<H", 4),  # no such observation
            *(edited(last + 8, "<f", count) for count in (4, 2.5, 65539)),
            *(edited(level + 4, "<f", safe) for safe in (-4, 4, 0.5)),
            edited(level + 16, "<f", np.inf),
        ):
            with pytest.raises(NotUploadableError, match="malformed"):
                board.agent.send_image(edit(good))
        board.agent.send_image(good)
        answers = board.agent.step([0, 1], True, [[1, 0, 0, 0], [np.nan, 0, 0, 0]])
    assert answers.action.tolist() == [[1, 4, -2, 0], [1, 5, 0, 1]]


def test_a_loader_that_knows_one_choice_refuses_several(edited_firmware):
    newer, older = "EE_LIMITED | EE_SEVERAL))", "EE_LOWEST | EE_MASKED | EE_LIMITED))"
    firmware = edited_firmware(None, "stm32f4", "ee_loader.c", newer, older)
    with boot(firmware) as virtual, connect(virtual.port) as board:
        board.agent.upload(with_limits(random_policy(0)))
        with pytest.raises(NotUploadableError, match=r"older agent firmware.*Flash it again"):
            board.agent.upload(path_policy(6))


def test_sensor_limits_are_validated_and_make_faults(blank):
    good = upload_image(with_limits(random_policy(0))).content
    low = good.index(struct.pack("<f", -1.7))
    with connect(blank.port) as board:
        # Too many limits, no such observation, a low end above the high one, and NaN.
        for edit in (
            edited(24, "<H", 65535),
            edited(26, "<H", 4),
            edited(low, "<f", 2.5),
            edited(low, "<f", np.nan),
        ):
            with pytest.raises(NotUploadableError, match="malformed"):
                board.agent.send_image(edit(good))
        board.agent.send_image(good)
        seen = [[2.0, 1.3, -0.9, 1e9], [2.001, 0, 0, 0], [0, 1.31, 0, 0], [0, 0, -127, 0]]
        assert board.agent.step(range(4), True, seen).fault.tolist() == [False, True, True, True]


def test_a_loader_that_knows_no_sensor_limits_refuses_them(edited_firmware):
    older = edited_firmware(None, "stm32f4", "ee_loader.c", " | EE_LIMITED | EE_SEVERAL))", "))")
    with boot(older) as virtual, connect(virtual.port) as board:
        board.agent.upload(random_policy(0))
        with pytest.raises(NotUploadableError, match=r"cannot run a feature.*Flash it again"):
            board.agent.upload(with_limits(random_policy(0)))


def test_a_loader_that_knows_no_signal_path_refuses_one(edited_firmware):
    older = edited_firmware(None, "stm32f4", "ee_loader.c", "PATH_FORMAT 2u", "PATH_FORMAT 255u")
    with boot(older) as virtual, connect(virtual.port) as board:
        board.agent.upload(SMALL)
        with pytest.raises(NotUploadableError, match=r"cannot run a feature.*Flash it again"):
            board.agent.upload(passing_on([], most_change=1.0))


@pytest.mark.parametrize(
    "policy",
    [
        random_policy(1, hidden=6, action="masked", recurrent=True, grids=True),
        path_policy(5),
        with_limits(path_policy(5)),
    ],
)
def test_host_and_board_agree_on_what_fits_to_the_byte(policy, wrong_steps):
    image = upload_image(policy)
    exact, short = (msgspec.structs.replace(STM32F4, upload_bytes=image.needs - n) for n in (0, 4))
    with boot(build_firmware(None, exact)) as virtual:
        assert wrong_steps(virtual.port, policy, slots=1) == 0
        with connect(virtual.port) as board:
            assert (board.identity.upload_bytes, board.identity.slots) == (image.needs, 1)
    with boot(build_firmware(None, short)) as virtual, connect(virtual.port) as board:
        with pytest.raises(NotUploadableError, match=f"needs {image.needs:,} bytes"):
            board.agent.upload(policy)
        for content in (image.content, image.content * 3):
            with pytest.raises(NotUploadableError, match="no room"):
                board.agent.send_image(content)
        with pytest.raises(BoardResetError, match="has no policy"):
            board.agent.step([0], True, np.zeros((1, 0)))


@pytest.mark.parametrize(
    "like", [random_policy(0), random_policy(0, grids=True), with_limits(path_policy(3))]
)
def test_any_network_within_the_most_links_fits(like):
    wiring, rng, tightest = like.wiring, np.random.default_rng(0), 0
    for _ in range(150):
        hidden, recurrent = int(rng.integers(12)), bool(rng.integers(2))
        network = random_network(
            rng, wiring.inputs, 3, hidden, recurrent=recurrent, fill=rng.uniform(0.02, 0.4)
        )
        policy = Policy(wiring, network)
        needs, links = upload_image(policy).needs, policy.network.links
        most = max_uploadable_links(wiring, needs - 1)
        assert most < links or most == 0
        tightest = max(tightest, most / max(links, 1))
    assert tightest > 0.25


def test_what_no_loader_knows_is_refused_on_the_host(monkeypatch):
    class Filtered(Scaled, frozen=True, tag="filtered"):
        seconds: float = 0.1

    wiring = msgspec.structs.replace(SMALL.wiring, features=(Scaled(0), Filtered(1)))
    with pytest.raises(NotUploadableError, match=r"cannot hold a Filtered.*edgeevo flash POLICY"):
        upload_image(Policy(wiring, SMALL.network))
    with pytest.raises(NotUploadableError, match="Only a float32 policy"):
        upload_image(in_int16(SMALL))

    # As if the field were new: only a policy that uses it is refused.
    monkeypatch.setitem(_KNOWN, Choice, _KNOWN[Choice] - {"lowest"})
    upload_image(SMALL)
    with pytest.raises(NotUploadableError, match="this policy's lowest"):
        upload_image(random_policy(0, action="lowest"))


# A byte each way in a turn, as a fixed-rate loop would. Kind 0x40 steps the current policy.
EXTENDED = r"""
#include "ee_agent.h"
#include "ee_port.h"

static uint8_t serve(ee_agent *agent, ee_request *request)
{
    static const float seen[] = {0.5f, -1.0f, 0.25f, 2.0f};
    static uint8_t notice[EE_FRAMED(4)];
    static uint16_t served;
    ee_action action[EE_MOST_ACTIONS];

    if (request->length) return EE_BAD_PAYLOAD;
    ee_policy_step(&agent->current, 0, true, seen, action);
    ee_put(notice + EE_HEADER_BYTES, 4, action[0].bits);
    ee_agent_notify(agent, EE_FIRST_NOTICE, served++, notice, 4);
    *request->reply++ = 7;
    return EE_ACCEPTED;
}

int main(void)
{
    static ee_agent agent = {serve};
    ee_port_open();
    for (;;) {
        int byte = ee_agent_transmit(&agent);
        if (byte >= 0) ee_port_send((uint8_t)byte);
        else if ((byte = ee_port_receive()) >= 0) ee_agent_receive(&agent, (uint8_t)byte);
    }
}
"""


def test_an_extension_steps_the_built_in_policy_and_then_the_uploaded_one(policy):
    other = random_policy(9, action="commands")
    sources = firmware_sources(policy, STM32F4, uploads=True) | {"main.c": EXTENDED}
    with boot(link_firmware(sources, STM32F4)) as virtual, connect(virtual.port) as board:
        link = board.agent.link
        for number, current in enumerate((policy, other)):
            assert board.agent.hold(current) == (current is other)
            assert link.request(0x40, b"", 1) == b"\7"
            board.agent.handshake()  # the notice comes meanwhile
            expected = current.act(SEEN, current.new_state())[:1].tobytes()
            assert link.listen() == [(0xF0, number, expected)]
        with pytest.raises(RefusedError, match="0x40 as BAD_PAYLOAD"):
            link.request(0x40, b"?", 1)
