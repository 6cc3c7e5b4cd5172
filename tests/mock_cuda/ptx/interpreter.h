// Runs a launch: one block at a time, and each of its warps in turn up to the next barrier.
// Within a warp, the lanes that are furthest behind go first, so lanes that branched apart meet again.
#pragma once
#include <algorithm>
#include <array>
#include <climits>

#include "step.h"

static const bool BACKWARDS = setting("MOCK_REVERSE", 0);

struct Extent : std::array<u32, 3> {
    u64 count() const { return (u64)at(0) * at(1) * at(2); }

    // Of the item that is `number` in order.
    Extent coordinates(u64 number) const {
        return {u32(number % at(0)), u32(number / at(0) % at(1)), u32(number / at(0) / at(1))};
    }
};

struct Launch {
    Kernel* kernel;
    Extent grid, block;
    u32 dynamic_shared_bytes;
    vector<char> parameters;
};

// Lanes that are at one instruction, and run together until they part or reach the lanes that are next ahead.
struct Group {
    u32 lanes = 0;
    int pc = INT_MAX, next_pc = INT_MAX;
};

static Group furthest_behind(const Warp& warp, u32 ready) {
    Group group;
    for_lanes(ready, [&](int lane) {
        const int pc = warp.pc[lane];
        if (pc < group.pc) group = {1u << lane, pc, group.pc};
        else if (pc == group.pc) group.lanes |= 1u << lane;
        else group.next_pc = std::min(group.next_pc, pc);
    });
    return group;
}

static void set_pc(Warp& warp, u32 lanes, int pc) {
    for_lanes(lanes, [&](int lane) { warp.pc[lane] = pc; });
}

static u32 passing_the_guard(const Instruction& instruction, const Warp& warp, u32 lanes) {
    if (instruction.guard == NO_REGISTER) return lanes;
    u32 are_true = 0;
    for (int lane = 0; lane < WARP; ++lane) are_true |= (warp.registers[instruction.guard][lane] & 1) << lane;
    return lanes & (instruction.inverts_guard ? ~are_true : are_true);
}

static bool all_members_are_here(const Instruction& collective, const Warp& warp, u32 arrived) {
    const u64* const members = warp.registers[collective.operands.back()[0]];
    u32 wanted = 0;
    for_lanes(arrived, [&](int lane) {
        if (!(members[lane] >> lane & 1)) fail("a lane outside its own mask");
        wanted |= members[lane];
    });
    return !(wanted & warp.live & ~arrived);
}

static void execute(const Instruction& instruction, Warp& warp, u32 lanes) {
    if (instruction.rounding != FE_TONEAREST) fesetround(instruction.rounding);
    instruction.execute({instruction, warp, lanes});
    if (instruction.rounding != FE_TONEAREST) fesetround(FE_TONEAREST);
}

// Runs the group's next instruction. False if some lanes left the group.
static bool advance(Kernel& kernel, Warp& warp, Group& group) {
    const int pc = group.pc++;
    Instruction& instruction = kernel.code[pc];
    instruction.has_run = true;
    ++warp_instructions;
    u32 lanes = passing_the_guard(instruction, warp, group.lanes);
    if (!lanes) return true;
    switch (instruction.flow) {
        case Flow::NEXT:
            execute(instruction, warp, lanes);
            return true;
        case Flow::BRANCH:
            if (lanes == group.lanes && instruction.target < group.next_pc) {
                group.pc = instruction.target;
                return true;
            }
            set_pc(warp, lanes, instruction.target);
            break;
        case Flow::RETURN:
            warp.live &= ~lanes;
            break;
        case Flow::BARRIER:
            set_pc(warp, lanes, pc);
            warp.at_barrier |= lanes;
            break;
        case Flow::COLLECTIVE:
            for_lanes(warp.at_collective, [&](int lane) { lanes |= u32(warp.pc[lane] == pc) << lane; });
            if (all_members_are_here(instruction, warp, lanes)) {
                warp.at_collective &= ~lanes;
                group.lanes |= lanes;
                execute(instruction, warp, lanes);
                return true;
            }
            set_pc(warp, lanes, pc);
            warp.at_collective |= lanes;
            break;
    }
    group.lanes &= ~lanes;
    return false;
}

static void run_to_barrier(Kernel& kernel, Warp& warp) {
    while (const u32 ready = warp.live & ~warp.at_barrier & ~warp.at_collective) {
        Group group = furthest_behind(warp, ready);
        while (group.pc != group.next_pc && advance(kernel, warp, group)) continue;
        set_pc(warp, group.lanes, group.pc);
    }
    if (warp.at_collective) fail("lanes wait at a shuffle or vote that others never reach");
}

// Every thread has returned or is at a barrier. False if all have returned.
static bool pass_barrier(const Kernel& kernel, vector<Warp>& warps) {
    const Instruction* barrier = nullptr;
    u32 threads = 0, ayes = 0;
    for (Warp& warp : warps) {
        for_lanes(warp.live, [&](int lane) {
            const Instruction* own = &kernel.code[warp.pc[lane]++];
            if (barrier && own != barrier) fail("threads wait at different barriers");
            barrier = own;
            ++threads;
            if (own->form.has("red"))
                ayes += (warp.registers[own->operands.back()[0]][lane] & 1) != own->inverts_operand;
        });
        warp.at_barrier = 0;
    }
    if (barrier && barrier->form.has("red")) {
        const u64 result = barrier->form.has("popc") ? ayes : barrier->form.has("or") ? ayes > 0 : ayes == threads;
        for (Warp& warp : warps) set_results({*barrier, warp, warp.live}, [&](int) { return result; });
    }
    return barrier;
}

static void set_vector(Warp& warp, int lane, SpecialRegister first, Extent value) {
    for (int axis = 0; axis < 3; ++axis) warp.registers[first + axis][lane] = value[axis];
}

static void set_constants(const Launch& launch, Warp& warp, u32 first_thread) {
    const Kernel& kernel = *launch.kernel;
    for (int lane = 0; lane < WARP; ++lane) {
        set_vector(warp, lane, TID, launch.block.coordinates(first_thread + lane));
        set_vector(warp, lane, NTID, launch.block);
        set_vector(warp, lane, NCTAID, launch.grid);
    }
    for (const auto& [value, own] : kernel.constants) std::ranges::fill(warp.registers[own], value);
    for (const int own : kernel.dynamic_shared_registers)
        std::ranges::fill(warp.registers[own], kernel.dynamic_shared_start());
}

static void run_block(const Launch& launch, vector<Warp>& warps, Extent block) {
    u32 threads_left = launch.block.count();
    for (Warp& warp : warps) {
        warp.live = threads_left >= WARP ? ALL_LANES : (1u << threads_left) - 1;
        warp.at_barrier = warp.at_collective = 0;
        threads_left -= std::popcount(warp.live);
        set_pc(warp, ALL_LANES, 0);
        for (int lane = 0; lane < WARP; ++lane) set_vector(warp, lane, CTAID, block);
    }
    do {
        for (size_t turn = 0; turn < warps.size(); ++turn)
            run_to_barrier(*launch.kernel, warps[BACKWARDS ? warps.size() - 1 - turn : turn]);
    } while (pass_barrier(*launch.kernel, warps));
}

// Returns the warp instructions of the busiest block.
static u64 run(const Launch& launch) {
    const Kernel& kernel = *launch.kernel;
    vector<Warp> warps(round_up(launch.block.count(), WARP) / WARP);
    const u64 words_each = (u64)kernel.registers * WARP, local_each = round_up(kernel.local_bytes, 16) * WARP;
    // It is kept between launches, since filling it would take longer than most of them.
    static vector<u64> registers;
    registers.resize(std::max<u64>(registers.size(), warps.size() * words_each), POISON * 0x0101010101010101ull);
    const u32 dynamic = launch.dynamic_shared_bytes;
    vector<char> shared(dynamic ? kernel.dynamic_shared_start() + dynamic : kernel.shared_bytes);
    vector<char> local(warps.size() * local_each);
    for (size_t k = 0; k < warps.size(); ++k) {
        Warp& warp = warps[k];
        warp.device = kernel.device;
        warp.registers = (Register*)&registers[k * words_each];
        warp.parameters = {(u64)launch.parameters.data(), launch.parameters.size()};
        warp.shared = {(u64)shared.data(), shared.size()};
        warp.local = {(u64)local.data() + k * local_each, local_each};
        set_constants(launch, warp, k * WARP);
    }

    const u64 blocks = launch.grid.count();
    u64 busiest = 0;
    for (u64 turn = 0; turn < blocks; ++turn) {
        const u64 before = warp_instructions;
        std::ranges::fill(shared, POISON);
        run_block(launch, warps, launch.grid.coordinates(BACKWARDS ? blocks - 1 - turn : turn));
        busiest = std::max(busiest, warp_instructions - before);
    }
    return busiest;
}
