// The two small kernels around adamw_step. Their lists are arguments, so that a graph can capture them with no copy
// from the host. Defined by the caller: CAPACITY and COUNTS_CAPACITY, the lengths of those lists.
#include "rounding/adamw.cuh"

// A number, or the address of one. Its type is data, so that groups with any mixture share a launch.
struct Scalar {
    // As _SCALAR_KINDS in plans/adamw.py.
    enum Kind { FLOAT_NUMBER, INT_NUMBER, F64, F32, F16, BF16, I64, I32, I16, I8, U64, U32, U16, U8 };
    u64 word;
    i64 kind;

    template <class T> DEVICE f64 read() const { return convert<f64>(*(const T*)word); }

    DEVICE f64 value() const {
        switch (kind) {
            case FLOAT_NUMBER: return from_bits<f64>(word);
            case INT_NUMBER: return convert<f64>((i64)word);
            case F64: return read<f64>();
            case F32: return read<f32>();
            case F16: return read<f16>();
            case BF16: return read<bf16>();
            case I64: return read<i64>();
            case I32: return read<i32>();
            case I16: return read<i16>();
            case I8: return read<i8>();
            case U64: return read<u64>();
            case U32: return read<u32>();
            case U16: return read<u16>();
            default: return read<u8>();
        }
    }
};

// A Job as the host describes it.
struct Entry {
    Arrays arrays;
    Scalar step, lr;
    f64 beta1, beta2, eps, weight_decay;
    // -1 to maximize.
    f64 sign;
    u64 seed;
};
static_assert(sizeof(Entry) == 23 * 8, "Python sends this as 64-bit words");

struct List { Entry entries[CAPACITY]; };

// FIXES BITS: the order of the products.
DEVICE f64 power(f64 base, u64 exponent) {
    f64 result = 1.0;
    for (; exponent; exponent /= 2, base *= base)
        if (exponent % 2) result *= base;
    return result;
}

// jobs[i] from list.entries[i], for i below `count`. `steps_ahead` is added to each entry's step.
KERNEL(BLOCK) adamw_prepare(Job* jobs, const List list, i64 count, f64 steps_ahead, const Scalar grad_scale,
                            const Scalar skip, u64 tag, u64 step, const u64* device_step) {
    for (const i64 i : thread_share(count)) {
        const Entry entry = list.entries[i];
        const f64 lr = entry.lr.value();
        // A step below 1 counts as 0, which makes the parameter NaN.
        const f64 given_step = entry.step.value() + steps_ahead;
        const u64 own_step = given_step >= 1.0 ? (u64)lesser(given_step, 0x1p63) : 0;
        const f64 c1 = 1.0 - power(entry.beta1, own_step), c2 = 1.0 - power(entry.beta2, own_step);
        const Factors factors = {
            convert<f32>(entry.sign * grad_scale.value()),
            {convert<f32>(1.0 - entry.beta1), convert<f32>(1.0 - entry.beta2)},
            convert<f32>(entry.eps),
            convert<f32>(-lr / c1),
            convert<f32>(-lr * entry.weight_decay),
            convert<f32>(1.0 / sqrt(c2)),
            convert<f32>(c1),
            skip.value() != 0.0,
        };
        // FIXES BITS: each step has a stream of its own, named by the key's words at that position.
        const Words name = Stream(entry.seed, tag, step, device_step).words(own_step, 0);
        jobs[i] = {entry.arrays, factors, Stream(join(name[0], name[1]), join(name[2], name[3]), 0, nullptr)};
    }
}

struct Counts { f64* steps[COUNTS_CAPACITY]; };

// Adds 1 to the first `count` of these counts of steps, unless the step was skipped.
KERNEL(BLOCK) count_steps(const Counts counts, i64 count, const Scalar skip) {
    if (skip.value() != 0.0) return;
    for (const i64 i : thread_share(count)) *counts.steps[i] += 1.0;
}
