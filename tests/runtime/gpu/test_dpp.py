"""AMD's instructions across lanes: the simulator's meaning of each, and opc's use of them."""

import numpy as np
import pytest

import opc
from opc.compiler.emit import library
from opc.runtime import targets
from support import assert_same

LANES = np.arange(64, dtype=np.int32)
ROW, PLACE = LANES & ~15, LANES & 15


def run(hand_written, expressions, helpers=""):
    """What each lane of a wavefront gets from each expression, in which `t` is its number."""
    body = "\n".join(f"y[{64 * k} + t] = {each};" for k, each in enumerate(expressions))
    program = hand_written("gpu-sim:64", body, threads=64, helpers=helpers)
    return program(np.tile(LANES, len(expressions))).reshape(-1, 64)


def test_each_control_reads_the_lane_that_amds_manual_names(hand_written):
    old = np.int32(-1)
    sources = {
        "0x1b, 15, 15, 0": LANES.reshape(-1, 4)[:, ::-1].ravel(),
        "0x103, 15, 15, 0": np.where(PLACE < 13, LANES + 3, old),
        "0x113, 15, 15, 1": np.where(PLACE >= 3, LANES - 3, 0 * old),
        "0x123, 15, 15, 0": np.roll(LANES.reshape(-1, 16), 3, 1).ravel(),
        "0x140, 15, 15, 0": LANES.reshape(-1, 16)[:, ::-1].ravel(),
        "0x141, 15, 15, 0": LANES.reshape(-1, 8)[:, ::-1].ravel(),
        "0x142, 10, 15, 0": np.int32([-1, 15, -1, 47]).repeat(16),
        "0x143, 12, 15, 0": np.int32([-1, 31]).repeat(32),
        "0x155, 15, 2, 0": np.where(PLACE // 4 == 1, ROW + 5, old),
    }
    found = run(hand_written, [f"__builtin_amdgcn_update_dpp(-1, t, {x})" for x in sources])
    assert_same(found, np.stack([*sources.values()]))


@pytest.mark.parametrize(("target", "steps"), [("hip:gfx942", 6), ("hip:gfx1100", 5)])
def test_each_generations_shuffles_reach_the_right_lane(hand_written, target, steps):
    """RDNA's instructions do the same in each half of a wavefront of 64."""
    helpers = library.helpers_for("opc_shuffle_xor", targets.parse(target))
    calls = [f"opc_shuffle_xor(t, {1 << k}, 32)" for k in range(steps)]
    expected = np.stack([LANES ^ 1 << k for k in range(steps)])
    assert_same(run(hand_written, calls, helpers), expected)


def test_reading_a_lane_that_does_not_take_part_fails_the_launch(hand_written):
    with pytest.raises(opc.DeviceError, match="shuffles with a lane"):
        run(hand_written, ["t < 60 ? __builtin_amdgcn_update_dpp(0, t, 0x140, 15, 15, 1) : 0"])
