"""The model behind docs/kernels.md, on loops whose answer can be worked out by hand."""

import pytest

from bench import sass, schedule
from bench.sass import Control, Instruction

# In the first instruction's second word: a stall of 4, scoreboard 2 for its result, and a wait for scoreboard 0.
LISTING = """
.text.copy:
.L_x_0:
        /*0000*/ @P1 BRA `(.L_x_1) ;   /* 0x0000000000000000 */
                                       /* 0x001ea80000000000 */
        /*0010*/ LDG.E.128 R4, [R2] ;
        /*0020*/ BRA `(.L_x_2) ;
.L_x_1:
        /*0030*/ LDG.E R4, [R2] ;
.L_x_2:
        /*0040*/ @!P2 BRA `(.L_x_3) ;
        /*0050*/ MUFU.RCP R4, R4 ;
.L_x_3:
        /*0060*/ STG.E.64 [R8], R4 ;
        /*0070*/ @P0 BRA `(.L_x_0) ;
.L_x_4:
        /*0080*/ LDG.E.U16 R4, [R2] ;
        /*0090*/ @P0 BRA `(.L_x_4) ;
"""


def test_the_streaming_loop_is_the_wide_one_without_its_rare_paths():
    code = sass.parse(LISTING, "copy")
    turn = sass.streaming_loop(code)
    assert [instruction.index for instruction in turn] == [0, 1, 2, 4, 6, 7]
    assert sass.streamed_bytes(turn) == 24
    assert code[0].control == Control(stall=4, written=2, read=sass.NO_SCOREBOARD, waits=1)


def loop(*steps):
    return [Instruction(index, opcode, False, None, control) for index, (opcode, control) in enumerate(steps)]


LOAD, USE, ADD = ("LDG.E.128", Control(written=0)), ("FADD", Control(waits=1)), ("FADD", Control())
# The clocks in which a scheduler's share of the bandwidth moves a warp's 16-byte access.
ACCESS_CLOCKS = 32 * 16 / schedule.BYTES_PER_CLOCK


def test_a_lone_warp_waits_a_latency_for_each_load_that_it_uses_before_the_next():
    one_by_one = schedule.shares_of_copy(loop(LOAD, USE, LOAD, USE), 1)
    expected = [ACCESS_CLOCKS / (ACCESS_CLOCKS + latency) for latency in schedule.DRAM_LATENCIES]
    assert one_by_one == pytest.approx(expected, rel=0.1)
    assert schedule.shares_of_copy(loop(LOAD, LOAD, USE, USE), 1)[0] > 1.4 * one_by_one[0]


@pytest.mark.parametrize(("additions", "share"), [(0, 1), (400, ACCESS_CLOCKS / 402)])
def test_many_warps_are_bound_by_bandwidth_or_by_issue(additions, share):
    assert schedule.shares_of_copy(loop(LOAD, USE, *[ADD] * additions), 16)[0] == pytest.approx(share, rel=0.15)


# As NVIDIA's occupancy rules give them for compute capability 9.0.
@pytest.mark.parametrize(("needs", "warps"), [((32, 256, 0), 16), ((102, 256, 0), 4), ((32, 256, 100_000), 4)])
def test_registers_and_shared_memory_limit_the_warps(needs, warps):
    assert schedule.resident_warps(*needs) == warps
