// Instructions in which the lanes of a warp exchange values. They run once every member has arrived.
#pragma once
#include "step.h"

namespace collective {

static void vote(const Step& step) {
    const Form form = step.instruction.form;
    const u64 *const predicate = step.operand(1), *const members = step.operand(2);
    u32 ayes = 0;
    for_lanes(step.lanes, [&](int lane) { ayes |= (predicate[lane] & 1) << lane; });
    set_results(step, [&](int lane) -> u64 {
        const u32 voters = step.lanes & members[lane];
        if (form.has("ballot")) return ayes & voters;
        return form.has("any") ? (ayes & voters) != 0 : (ayes & voters) == voters;
    });
}

static void shuffle(const Step& step) {
    const Instruction& instruction = step.instruction;
    const Form form = instruction.form;
    Register values;
    memcpy(values, step.operand(1), sizeof values);
    for_lanes(step.lanes, [&](int lane) {
        // Operand 3 packs the mask of a segment's lane bits, and the last lane within a segment.
        const int by = step.operand(2)[lane] & 31, limits = step.operand(3)[lane];
        const int segment = limits >> 8 & 31, edge = (lane & segment) | (limits & 31 & ~segment);
        const int source = form.has("up")     ? lane - by
                           : form.has("down") ? lane + by
                           : form.has("bfly") ? lane ^ by
                                              : (lane & segment) | (by & ~segment);
        const bool is_within = form.has("up") ? source >= edge : source <= edge;
        if (is_within && !(step.lanes >> source & 1)) fail("shuffle from an absent lane");
        step.operand(0)[lane] = values[is_within ? source : lane];
        if (instruction.second_result != NO_REGISTER) step.warp.registers[instruction.second_result][lane] = is_within;
    });
}

}  // namespace collective
