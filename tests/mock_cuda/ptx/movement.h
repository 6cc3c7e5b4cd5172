// Instructions that move data between registers and memory. Every address is checked.
#pragma once
#include "integers.h"

namespace movement {

static u64 select(Form, u64 a, u64 b, u64 takes_a) { return takes_a & 1 ? a : b; }

// Also packs {a, b} into one register, and unpacks it.
static void move(const Step& step) {
    const vector<int>&results = step.instruction.operands[0], &sources = step.instruction.operands[1];
    Register* const registers = step.warp.registers;
    const Type part{Type::BITS, step.instruction.form.type.bits / (int)std::max(results.size(), sources.size())};
    const u64* const source = step.operand(1);
    if (results.size() > 1) {
        for_lanes(step.lanes, [&](int lane) {
            const u64 whole = source[lane];
            for (size_t k = 0; k < results.size(); ++k)
                registers[results[k]][lane] = part.extend(whole >> k * part.bits);
        });
    } else if (sources.size() > 1) {
        set_results(step, [&](int lane) {
            u64 whole = 0;
            for (size_t k = 0; k < sources.size(); ++k)
                whole |= part.extend(registers[sources[k]][lane]) << k * part.bits;
            return whole;
        });
    } else if (sources[0] == CLOCK) {
        // It runs fast, so that a kernel that spins on it soon ends.
        set_results(step, [](int) { return warp_instructions << 24; });
    } else {
        set_results(step, [&](int lane) { return source[lane]; });
    }
}

// The memory from whose start the instruction's addresses count, or none if they are the host's own.
static const Range* window_of(const Step& step, const Range& local) {
    const Form& form = step.instruction.form;
    if (form.has("shared")) return &step.warp.shared;
    if (form.has("param")) return &step.warp.parameters;
    return form.has("local") ? &local : nullptr;
}

static bool is_global(Warp& warp, u64 address, u64 bytes) {
    if (warp.recent.holds(address, bytes)) return true;
    const Allocation* allocation = allocation_at((void*)address);
    if (!allocation || (allocation->device != warp.device && allocation->device != PINNED)) return false;
    warp.recent = *allocation;
    return allocation->holds(address, bytes);
}

static char* checked_pointer(const Step& step, int lane, u64 base, u64 bytes) {
    const Instruction& instruction = step.instruction;
    Warp& warp = step.warp;
    const Range local = warp.local_of(lane);
    u64 address = base + instruction.offset;
    bool is_legal;
    if (const Range* window = window_of(step, local)) {
        address = window->start + (instruction.form.has("shared") ? (u32)address : address);
        is_legal = window->holds(address, bytes);
    } else {
        is_legal = is_global(warp, address, bytes);
        if (!is_legal && !instruction.form.has("global"))
            for (const Range& other : {warp.shared, warp.local, warp.parameters})
                is_legal |= other.holds(address, bytes);
    }
    if (!is_legal) fail("illegal address in " + instruction.name);
    if (address & (bytes - 1)) fail("misaligned address in " + instruction.name);
    return (char*)address;
}

static u64 read(const char* pointer, Type type) {
    u64 value = 0;
    memcpy(&value, pointer, type.bits / 8);
    return type.extend(value);
}

static void load(const Step& step) {
    const Type type = step.instruction.form.type;
    const vector<int>& results = step.instruction.operands[0];
    const u64 size = type.bits / 8, *const address = step.operand(1);
    for_lanes(step.lanes, [&](int lane) {
        const char* pointer = checked_pointer(step, lane, address[lane], size * results.size());
        for (size_t k = 0; k < results.size(); ++k)
            step.warp.registers[results[k]][lane] = read(pointer + k * size, type);
    });
}

static void store(const Step& step) {
    const vector<int>& sources = step.instruction.operands[1];
    const u64 size = step.instruction.form.type.bits / 8, *const address = step.operand(0);
    for_lanes(step.lanes, [&](int lane) {
        char* pointer = checked_pointer(step, lane, address[lane], size * sources.size());
        for (size_t k = 0; k < sources.size(); ++k)
            memcpy(pointer + k * size, &step.warp.registers[sources[k]][lane], size);
    });
}

// What an atomic leaves in memory. With no other modifier it is an exchange.
static u64 updated(Form form, u64 old, u64 b, u64 c) {
    if (form.has("add")) return old + b;
    if (form.has("and")) return old & b;
    if (form.has("or")) return old | b;
    if (form.has("xor")) return old ^ b;
    if (form.has("min")) return integer::least(form, old, b);
    if (form.has("max")) return integer::greatest(form, old, b);
    if (form.has("cas")) return old == form.type.extend(b) ? c : old;
    return b;
}

static void atomic(const Step& step) {
    const Form form = step.instruction.form;
    const u64 *const address = step.operand(1), *const b = step.operand(2);
    const u64* const c = step.operand(form.has("cas") ? 3 : 2);
    for_lanes(step.lanes, [&](int lane) {
        char* pointer = checked_pointer(step, lane, address[lane], form.type.bits / 8);
        const u64 old = read(pointer, form.type), value = updated(form, old, b[lane], c[lane]);
        memcpy(pointer, &value, form.type.bits / 8);
        step.operand(0)[lane] = old;
    });
}

// Between a generic address and one within a window.
static void convert_address(const Step& step) {
    const u64* const address = step.operand(1);
    set_results(step, [&](int lane) {
        const Range local = step.warp.local_of(lane), *const window = window_of(step, local);
        const u64 start = window ? window->start : 0;
        return step.instruction.form.has("to") ? address[lane] - start : address[lane] + start;
    });
}

// One thread runs at a time, so memory is always in order.
static void fence(const Step&) {}

// A hint, which cannot fault.
static void prefetch(const Step&) {}

}  // namespace movement
