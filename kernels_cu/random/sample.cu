// Element-wise sampling: out[count] from the law LAW. Also defined by the caller: OUT, REAL, ORIGIN, OPERANDS (a
// declaration for each of the law's parameters), NAMES (their names) and ONE_LAW (1 if all are numbers).
#include "random/laws.cuh"
#include "random/queue.cuh"
#include "random/truncated_normal.cuh"

typedef LAW<OUT, REAL> Law;

// A function from an element of the run to its law.
template <class... Runs> DEVICE auto laws_of(const Runs&... runs) {
    if constexpr (BUILD_LAWS_ONCE) {
        const Run<Law, 4> laws = {{Law(runs[0]...), Law(runs[1]...), Law(runs[2]...), Law(runs[3]...)}};
        return [laws](int i) { return laws[i]; };
    } else {
        return [runs...](int i) { return Law(runs[i]...); };
    }
}

template <class Count, class... Operands> DEVICE auto laws_at(i64 start, Count end, Operands... operands) {
    return laws_of(read<Law::Parameter, RUN>(operands, start, end)...);
}

// Draws a block's runs. Most laws finish each at once.
template <class Law> struct PlainSampler {
    struct Storage {};
    DEVICE PlainSampler(Storage&) {}

    template <class Count, class Laws> DEVICE auto draw(const Stream& stream, u64 group, i64, Count, Laws laws) {
        return Law::draw(stream, group, laws);
    }
    DEVICE void finish(OUT*, const Stream&) {}
};

// This queues the rejects, and writes over their places at the end.
template <class Law> struct QueueingSampler {
    // It carries its law, since `out` may be a parameter too.
    struct Reject { i64 place; u64 position; Law law; };
    typedef Queue<Reject, GAMMA_QUEUE_BYTES> Rejects;
    typedef typename Rejects::Storage Storage;
    Rejects rejects;
    DEVICE QueueingSampler(Storage& storage) : rejects(storage) {}

    template <class Count, class Laws> DEVICE auto draw(const Stream& stream, u64 group, i64 start, Count, Laws laws) {
        return Law::draw(stream, group, laws, [&](int chosen) {
            Law law = laws(0);
            with_index<RUN>(chosen, [&](int i) { law = laws(i); });
            // A ragged run has places that are not in `out`.
            return Same<Count, Whole>::VALUE && rejects.push({start + chosen, 4 * group + chosen, law});
        });
    }

    DEVICE void finish(OUT* out, const Stream& stream) {
        rejects.drain([&](Reject reject) { out[reject.place] = reject.law.deferred(stream, reject.position); });
    }
};

constexpr bool IS_GAMMA = Same<Law, Gamma<OUT, REAL>>::VALUE || Same<Law, LogGamma<OUT, REAL>>::VALUE;
constexpr bool DRAWS_GAMMAS = IS_GAMMA || Same<Law, Beta<OUT, REAL>>::VALUE;
constexpr bool IS_TRUNCATED = Same<Law, TruncatedNormal<OUT, REAL>>::VALUE;
typedef Either<IS_GAMMA || IS_TRUNCATED, QueueingSampler<Law>, PlainSampler<Law>> Sampler;
// 0 leaves the choice to ptxas.
constexpr int LEAST_BLOCKS = sizeof(REAL) == 8 ? FLOAT64_LAW_LEAST_BLOCKS : DRAWS_GAMMAS ? GAMMA_LEAST_BLOCKS : 0;

KERNEL(BLOCK, LEAST_BLOCKS) sample(OUT* out, i64 count, ORIGIN origin, OPERANDS, STREAM_PARAMETERS) {
    const Stream stream(STREAM_ARGUMENTS);
    __shared__ Sampler::Storage storage;
    Sampler sampler(storage);
#if ONE_LAW
    // The compiler does not take inline PTX out of a loop by itself.
    const Law one = laws_at(0, count, NAMES)(0);
#endif
    for_each_run<RUN>(origin, count, [&](u64 run, i64 start, auto end) {
#if ONE_LAW
        // By pointer: NVRTC takes a captured reference for a local, and warns that it dangles.
        const auto laws = [law = &one](int) -> const Law& { return *law; };
#else
        const auto laws = laws_at(start, end, NAMES);
#endif
        store(out, start, end, sampler.draw(stream, run * GROUPS, start, end, laws));
    }, out, NAMES);
    sampler.finish(out, stream);
}

// `status` starts at 0 and ends as count minus the first bad position.
KERNEL(BLOCK) find_invalid(u64* status, i64 count, OPERANDS) {
    i64 bad = count;
    for_each_run<RUN>(0, count, [&](u64, i64 start, auto end) {
        const auto laws = laws_at(start, end, NAMES);
        int first = RUN;
#pragma unroll
        for (int i = 0; i < RUN; ++i) first = lesser(first, laws(i).valid ? RUN : i);
        if (first < RUN) bad = lesser(bad, start + first);
    }, NAMES);
    if (bad < count) atomicMax(status, (u64)(count - bad));
}
