// The state of a running warp, and what an instruction sees of it.
#pragma once
#include <bit>
#include <type_traits>

#include "../allocations.h"
#include "program.h"

static constexpr int WARP = 32;
static constexpr u32 ALL_LANES = ~0u;
using Register = u64[WARP];

// By every launch so far. It is the mock's measure of work, and its clock.
static u64 warp_instructions;

template <class Visit>
static void for_lanes(u32 lanes, Visit visit) {
    for (; lanes; lanes &= lanes - 1) visit(std::countr_zero(lanes));
}

struct Warp {
    int device;
    Register* registers;
    Range parameters, shared;
    // Of all 32 lanes, one after another.
    Range local;
    // The allocation that was reached last, which saves looking it up.
    Range recent;
    int pc[WARP];
    // Sets of lanes: those that have not returned, and those of them that wait.
    u32 live, at_barrier, at_collective;

    Range local_of(int lane) const { return {local.start + lane * (local.size / WARP), local.size / WARP}; }
};

// One instruction, about to run on some lanes of a warp.
struct Step {
    const Instruction& instruction;
    Warp& warp;
    u32 lanes;

    // The result is operand 0.
    u64* operand(size_t place) const { return warp.registers[instruction.operands[place][0]]; }
};

static void unsupported(const Step& step) { fail("unsupported " + step.instruction.name); }

// Sets each lane's result to value_of(lane), which may read that lane alone.
template <class Value>
static void set_results(const Step& step, Value value_of) {
    u64* const result = step.operand(0);
    if (step.lanes != ALL_LANES) return for_lanes(step.lanes, [&](int lane) { result[lane] = value_of(lane); });
#pragma GCC ivdep
    for (int lane = 0; lane < WARP; ++lane) result[lane] = value_of(lane);
}

// Executes an instruction whose result is formula(form, a), formula(form, a, b) and so on, in each lane.
template <auto formula>
static void lanewise(const Step& step) {
    using Formula = decltype(formula);
    constexpr size_t SOURCES = std::is_invocable_v<Formula, Form, u64>             ? 1
                               : std::is_invocable_v<Formula, Form, u64, u64>      ? 2
                               : std::is_invocable_v<Formula, Form, u64, u64, u64> ? 3
                                                                                   : 4;
    if (step.instruction.operands.size() != 1 + SOURCES || step.instruction.second_result != NO_REGISTER)
        return unsupported(step);
    const Form form = step.instruction.form;
    const u64* source[SOURCES];
    for (size_t place = 0; place < SOURCES; ++place) source[place] = step.operand(1 + place);
    set_results(step, [&](int lane) -> u64 {
        if constexpr (SOURCES == 1) return formula(form, source[0][lane]);
        if constexpr (SOURCES == 2) return formula(form, source[0][lane], source[1][lane]);
        if constexpr (SOURCES == 3) return formula(form, source[0][lane], source[1][lane], source[2][lane]);
        if constexpr (SOURCES == 4)
            return formula(form, source[0][lane], source[1][lane], source[2][lane], source[3][lane]);
    });
}
