// A module of PTX, once it is parsed. Names follow NVIDIA's manual, "Parallel Thread Execution ISA".
#pragma once
#include <cfenv>
#include <string_view>

#include "../common.h"

struct Type {
    enum Kind { NONE, PREDICATE, BITS, UNSIGNED, SIGNED, FLOAT, BFLOAT };
    Kind kind = NONE;
    int bits = 0;

    bool is_real() const { return kind == FLOAT || kind == BFLOAT; }
    bool is_signed() const { return kind == SIGNED; }

    // Registers are 64 bits wide, and hold anything above a value's own bits. This extends a value by its type.
    u64 extend(u64 value) const {
        const int spare = 64 - bits;
        return is_signed() ? (i64)(value << spare) >> spare : value << spare >> spare;
    }

    bool less(u64 a, u64 b) const { return is_signed() ? (i64)extend(a) < (i64)extend(b) : extend(a) < extend(b); }
};

// The modifiers that the mock knows, at most 64. Any other makes its instruction unsupported.
static constexpr std::string_view MODIFIERS[] = {
    "rn", "rz", "rm", "rp", "rni", "rzi", "rmi", "rpi", "ftz", "sat", "approx",  // of arithmetic
    "hi", "shiftamt", "l", "r", "wrap",                                          // of integers
    "global", "shared", "local", "param", "to",                                  // of addresses
    "red", "popc", "and", "or", "xor", "add", "min", "max", "cas",               // of atomics and barriers
    "up", "down", "bfly", "ballot", "any",                                       // of shuffles and votes
};
// These are the default, or are told by the operands, or make no difference where one thread runs at a time.
static constexpr std::string_view IGNORED_MODIFIERS[] = {
    "lo", "wide", "full", "clamp", "exch", "idx", "all", "v2", "v4",
    "const", "nc", "volatile", "sync", "uni", "cta", "gl",
};

// 0 for a name that is not among MODIFIERS.
static constexpr u64 modifier_bit(std::string_view name) {
    for (u64 place = 0; place < std::size(MODIFIERS); ++place)
        if (MODIFIERS[place] == name) return 1ull << place;
    return 0;
}

// This is looked up while compiling, so `has("ftz")` tests one bit, and a misspelt name does not compile.
struct Modifier {
    u64 bit;
    consteval Modifier(const char* name) : bit(modifier_bit(name)) {
        if (!bit) throw "add it to MODIFIERS";
    }
};

// The outcomes of a comparison. `setp` is true for a set of them.
enum Order { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

// What follows the opcode in a name such as cvt.rn.f32.s64.
struct Form {
    Type type, source_type;
    u64 modifiers = 0;
    int true_for = 0;

    bool has(Modifier modifier) const { return modifiers & modifier.bit; }
};

// What an instruction does to its lanes' program counters. A collective waits for the lanes of its last operand.
enum class Flow { NEXT, BRANCH, RETURN, BARRIER, COLLECTIVE };

struct Step;
using Execute = void (*)(const Step&);

static constexpr int NO_REGISTER = -1;
// The first registers of every kernel. The first four are followed by their y and z.
enum SpecialRegister { TID = 0, NTID = 3, CTAID = 6, NCTAID = 9, DISCARDED = 12, CLOCK, SPECIAL_REGISTERS };

struct Instruction {
    string name;
    Form form;
    Flow flow = Flow::NEXT;
    Execute execute = nullptr;
    int rounding = FE_TONEAREST;
    // The registers of each operand: several for {a, b}. Constants and symbols stand in registers too.
    vector<vector<int>> operands;
    int second_result = NO_REGISTER;  // the p of d|p
    bool inverts_operand = false;     // !p
    i64 offset = 0;                   // of [address+offset]
    int guard = NO_REGISTER;          // @p
    bool inverts_guard = false;       // @!p
    int target = 0;                   // of a branch
    bool has_run = false;
};

struct Kernel {
    struct Parameter {
        int offset, size;
    };

    string name;
    int device = 0, most_threads = 1024;
    int registers = SPECIAL_REGISTERS, shared_bytes = 0, local_bytes = 0, parameter_bytes = 0;
    vector<Parameter> parameters;
    vector<Instruction> code;
    // The register that holds each constant.
    std::map<u64, int> constants;
    // The registers that hold the start of the dynamic shared memory.
    vector<int> dynamic_shared_registers;

    u64 dynamic_shared_start() const { return round_up(shared_bytes, 16); }
};

struct Module {
    std::map<string, Kernel> kernels;
};
