// Every constant of the kernels that may be tuned, for the GPU and for the CPU. None of them changes a result: those
// that do are marked FIXES BITS where they stand. The launch plans' own are in backends/plans/tuning.py, which also
// reads each line here of the form `constexpr int NAME = 1;` or `constexpr int NAME = ON_CPU ? 1 : 2;`.
#pragma once

// The native backend, where a block and a warp are one CPU thread. The emulator counts as a GPU.
#ifdef NATIVE
constexpr bool ON_CPU = true;
#else
constexpr bool ON_CPU = false;
#endif

// common

constexpr int WARP = ON_CPU ? 1 : 32;
// Eight warps: small enough that several blocks share a multiprocessor at any register count.
constexpr int BLOCK = ON_CPU ? 1 : 256;
// For kernels that keep a table in shared memory, which more threads then share.
constexpr int WIDE_BLOCK = ON_CPU ? 1 : 512;
// A CPU thread takes this many times a GPU thread's run, so that its loops fill the vector registers.
constexpr int GROUPS = ON_CPU ? 16 : 1;
// Whether whole, aligned runs get a copy of the loop with no bounds checks. A CPU's runs are long enough to pay for
// the checks, and one copy compiles sooner.
constexpr bool SEPARATE_WHOLE_RUNS = !ON_CPU;
// How far ahead of its loads and stores a CPU thread asks for memory. The hardware's own prefetcher stops at each page.
constexpr int PREFETCH_BYTES = 2048;
// A GPU would otherwise move the high half of a word down, only to move it up again.
constexpr bool WIDEN_BFLOAT16_IN_PAIRS = !ON_CPU;
// Elements of a read-only pass that a thread takes at once: two 16-byte loads of float32.
constexpr int CHECK_RUN = ON_CPU ? 128 : 8;

// rounding

// Values that a thread rounds at once. One Philox call serves 8, and a CPU's vectors hold many calls.
constexpr int ROUNDING_RUN = ON_CPU ? 128 : 8;
// The runs that a block of add_lists takes before it looks for its next array: 16,384 values on either device.
constexpr int LIST_CHUNK_RUNS = ON_CPU ? 128 : 2048;
// Blocks that must fit a multiprocessor. 0 leaves that to ptxas, which on newer GPUs would spill to fit three.
#if __CUDA_ARCH__ >= 1000
constexpr int STOCHASTIC_ADD_LEAST_BLOCKS = 2;
#else
constexpr int STOCHASTIC_ADD_LEAST_BLOCKS = 0;
#endif
// Values of a line that a thread of a block format takes at once. A strip holds whole Hadamard rotations.
constexpr int BLOCKS_STRIP = ON_CPU ? 128 : 16;
// Two strips share the cost of a scale, and leave registers for several blocks on a multiprocessor.
constexpr int STRIPS_PER_THREAD = 2;
// Blocks that must fit a multiprocessor, where 16-bit floats are rounded stochastically. One more would spill.
#if __CUDA_ARCH__ >= 1000
constexpr int STOCHASTIC_BLOCKS_LEAST_BLOCKS = 2;
#else
constexpr int STOCHASTIC_BLOCKS_LEAST_BLOCKS = 3;
#endif
// Along any axis but the last, a thread loads this much of neighbouring lines at once, and this many threads go along
// them. A warp then reads whole sectors, and writes whole lines of the cache.
constexpr int BLOCKS_ABREAST_BYTES = ON_CPU ? 0 : 8;
constexpr int BLOCKS_THREADS_ALONG = 8;
// On a GPU, the fewest values whose 4-bit codes fill a word, so that a warp's stores lie close together.
constexpr int DEQUANTIZE_STRIP = ON_CPU ? 128 : 8;
// What a thread of `dequantize` stores at once. A warp's store is then one contiguous piece.
constexpr int DEQUANTIZE_BYTES = ON_CPU ? 256 : 16;
// Whether a run's roots and quotients share one check of their range. A CPU's vector instructions need none.
constexpr bool CHECK_RANGE_ONCE = !ON_CPU;
// The runs that a block of adamw_step takes before it looks for its next array: 8,192 values on either device.
constexpr int ADAMW_CHUNK_RUNS = ON_CPU ? 64 : 1024;
// Blocks that must fit a multiprocessor, so that some load while others compute. Three would spill.
constexpr int ADAMW_LEAST_BLOCKS = 2;
// Those are too few warps to hide the wait for DRAM, so each asks the cache for its next run. Newer GPUs would spill.
#if __CUDA_ARCH__ >= 1000
constexpr bool ADAMW_FETCHES_AHEAD = false;
#else
constexpr bool ADAMW_FETCHES_AHEAD = true;
#endif

// random: logits and categories

// The logits that a warp reads at once, and that are skipped together when their peak is too low.
constexpr int LOGITS_TILE = 256;
// Few tokens of a run have been seen, so up to this many are penalized one by one. A GPU's run has no more.
constexpr int LOGITS_PENALIZED_ONE_BY_ONE = 8;
// The bits that one histogram settles, for a row that a warp or a block takes. A thread scans a bin or two.
constexpr int LOGITS_WARP_BIN_BITS = 6;
constexpr int LOGITS_BLOCK_BIN_BITS = 9;
// The first histogram spans at most this far below the peak, so that a mask such as -1e4 does not make it coarse.
constexpr int LOGITS_REACH = 32;
// A longer row is surveyed by the whole grid before one block finishes it. A CPU gains nothing for the launches.
constexpr int LOGITS_TILES_FOR_A_BLOCK = ON_CPU ? 2147483647 : 32;
// The survey for top-p lists tokens until those left out seem to have this share of the mass that top-p drops. More
// makes the list shorter, and more often too short.
constexpr int LOGITS_DROPPED_PERCENT = 80;
// In a flat row, it takes tokens to be kept once those below seem to have this share. A row is flat if it weighs this
// many times more than its tiles' peaks.
constexpr int LOGITS_UNSURE_PERCENT = 130;
constexpr int LOGITS_FLAT_RATIO = 3;
// It also lists every token of which this many would make up that mass, since a sample would miss them.
constexpr int LOGITS_HEAVY_TOKENS = 1500;
// It takes at least this many heavy logits in its sample to double its estimate of a row's total.
constexpr int LOGITS_LUCKY_SAMPLES = 16;
// Blocks that must fit a multiprocessor, so that 256 rows are finished at once on an H100. With penalties or in
// float64, two would spill.
template <class Real, bool IS_ADJUSTED> constexpr int LOGITS_LEAST_BLOCKS = IS_ADJUSTED || sizeof(Real) == 8 ? 1 : 2;
// The same for a survey's sweep: as many as fit with no spill. Penalties and the Gumbel method are heavy.
template <class Real, bool IS_HEAVY, bool WEIGHS_RAW>
constexpr int LOGITS_SWEEP_LEAST_BLOCKS = sizeof(Real) == 8 ? 1 : IS_HEAVY ? 2 : WEIGHS_RAW ? 3 : 4;
// The tiles that a warp loads ahead in a pass over a scored row that computes little: 64 bytes for each GPU thread.
template <class In> constexpr int SCORES_LIGHT_STRETCH = ON_CPU || sizeof(In) == 8 ? 1 : sizeof(In) == 4 ? 2 : 4;
// Blocks that must fit a multiprocessor, so that some load while others compute. One more would spill.
template <class Real, bool IS_ADJUSTED> constexpr int SCORES_LEAST_BLOCKS = IS_ADJUSTED || sizeof(Real) == 8 ? 1 : 4;
// From this length on, counting the values of a bfloat16 row pays for clearing and reading 8,192 counters.
constexpr int SCORES_LEAST_COUNTED = 16384;
// Blocks that must fit a multiprocessor. There is one for each request, so registers matter more than room.
constexpr int VERIFY_LEAST_BLOCKS = 1;
// A CPU overlaps cache misses by taking each step for several draws. A GPU has its other warps for that.
constexpr int CATEGORICAL_DRAWS_AT_ONCE = ON_CPU ? 32 : 1;
// The weights that a thread of the race takes at once: one Philox call's worth, or a whole Mask on a CPU.
constexpr int RACE_RUN = ON_CPU ? 64 : 8;
// The runners that a segment holds for each that it keeps. A GPU wants few sorts, and a CPU small ones.
constexpr int RACE_ROOM_PER_LEADER = ON_CPU ? 2 : 4;
// The most runners that a block sorts at once, 32 KiB of a GPU's shared memory, and the fewest: a pair for each thread.
constexpr int RACE_TILE = ON_CPU ? 256 : 2048;
constexpr int RACE_LEAST_TILE = ON_CPU ? 32 : 512;
// A GPU saves shared-memory traffic by storing only the pairs that swap. A CPU could not predict that branch.
constexpr bool RACE_SORT_ALWAYS_STORES = ON_CPU;

// random: counts and gradients

// Counts that a thread draws together. Their retries share one loop, so a warp waits less for its unluckiest lane.
constexpr int COUNTS_RUN = ON_CPU ? 64 : 4;
// The rejects of a run that try again together. A CPU takes about as long for a vector of them as for one.
constexpr int COUNTS_RETRIES_AT_ONCE = ON_CPU ? 16 : 1;
// Whether first attempts by rejection are left to that loop too. One copy of the code then fits a GPU's cache.
constexpr bool COUNTS_REJECT_IN_ONE_LOOP = !ON_CPU;
// Whether a test in float32 goes before the exact one. A CPU's vectors would take both.
constexpr bool COUNTS_ESTIMATE_FIRST = !ON_CPU;
// Blocks that must fit a multiprocessor. These kernels are bound by arithmetic, and would spill to fit one more.
constexpr int COUNTS_LEAST_BLOCKS = 2;
constexpr int URN_LEAST_BLOCKS = 1;
#if __CUDA_ARCH__ >= 1000
constexpr int SPLIT_COUNTS_LEAST_BLOCKS = 1;
#else
constexpr int SPLIT_COUNTS_LEAST_BLOCKS = 2;
#endif
template <class Real> constexpr int GAMMA_SLOPES_LEAST_BLOCKS = sizeof(Real) == 4 ? 2 : 1;

// random: element-wise laws and dirichlet

// A GPU builds the laws of a run once, in registers. A CPU's loops vectorize only if it builds each where it is used.
constexpr bool BUILD_LAWS_ONCE = !ON_CPU;
// Blocks that must fit a multiprocessor. Left to itself, ptxas spills the float32 gammas and betas, and the longer
// float64 laws, to fit one more.
constexpr int GAMMA_LEAST_BLOCKS = 2;
constexpr int FLOAT64_LAW_LEAST_BLOCKS = 1;
// The most values of a row that one block takes. They wait in shared memory, as float64 at worst.
constexpr int DIRICHLET_SEGMENT = 4096;
// Shared memory for a block's rejected gamma draws: room for one in sixteen, where under one in twenty is rejected.
// A CPU has no lanes to leave idle, so it retries at once.
constexpr int GAMMA_QUEUE_BYTES = ON_CPU ? 0 : 24576;
constexpr int DIRICHLET_QUEUE_BYTES = ON_CPU ? 0 : 6144;

// random: the generator

// The longest deck that one thread shuffles in turn. On a CPU that is far less work than tracing each card.
constexpr int SHUFFLE_IN_TURN = ON_CPU ? 2147483647 : 16;
// How many steps ahead such a thread asks for the card that it will swap.
constexpr int SHUFFLE_STEPS_AHEAD = 32;
// The rows of a multivariate normal that share each load of the factor.
constexpr int CORRELATE_ROWS = ON_CPU ? 32 : 4;

// init

// What a thread writes at once: a GPU's widest store, or a few of a CPU's.
constexpr int FILL_RUN_BYTES = ON_CPU ? 1024 : 16;

// calibration

// Elements that a thread counts at once: one 16-byte load of a GPU's, or enough to fill a CPU's vectors.
template <class In> constexpr int COUNTING_RUN = ON_CPU ? 64 : sizeof(In) >= 4 ? 4 : 8;
// What is not counted goes to a spare counter, which saves a branch. Neighbouring values take different ones, since
// additions to one address wait for each other.
constexpr int SPARE_COUNTERS = 32;
// The runs that a thread loads before it counts any. A GPU needs 64 bytes a thread under way to hide the latency.
template <class Real, int N> constexpr int HISTOGRAM_RUNS_IN_FLIGHT = ON_CPU ? 1 : sizeof(Real) * N > 32 ? 2 : 4;
// The same for a tally, in elements. A GPU pays one barrier for each such sweep.
template <class Real> constexpr int TALLY_ITEMS = ON_CPU ? 64 : 64 / sizeof(Real);
// Running minima and maxima of a thread. A CPU keeps several apart, so that they vectorize.
constexpr int RUNNING_EXTREMES = ON_CPU ? 64 : 1;
// Blocks that must fit a multiprocessor, so that one loads while the other waits at its barrier.
constexpr int TALLY_LEAST_BLOCKS = 2;
// Bytes of a row that a thread of `extremes` takes at once, and the loads that it has under way.
constexpr int EXTREMES_RUN_BYTES = ON_CPU ? 256 : 16;
constexpr int EXTREMES_IN_FLIGHT = ON_CPU ? 1 : 4;
// Bytes of a row whose columns a thread of `extremes` keeps apart. A CPU wants whole pages.
constexpr int EXTREMES_COLUMN_BYTES = ON_CPU ? 8192 : 16;
// Left to itself, ptxas spills `extremes` of narrow types to fit more blocks.
constexpr int EXTREMES_LEAST_BLOCKS = 2;
// The most blocks that share the tables of one histogram, when there are too few histograms to fill a GPU.
constexpr int ENTROPY_MOST_PARTS = ON_CPU ? 1 : 16;
// Groups of bins whose logarithms a thread of the entropy search takes together, a multiple of its lanes.
constexpr int ENTROPY_GROUPS_AT_ONCE = ON_CPU ? 64 : 1;

// boosting

// The features of one row that a thread of feature_histograms takes, and how many such loads it has under way.
constexpr int FEATURE_SPAN = ON_CPU ? 32 : 4;
constexpr int FEATURE_ITEMS_IN_FLIGHT = ON_CPU ? 1 : 4;
// Four bins fill two sectors of global memory. More would coalesce further, but meet in one bank of shared memory.
constexpr int FEATURE_BINS_WRITTEN_TOGETHER = 4;
// The 16-bit digits of a float32 or a float64 that are added to a leaf's sum at once. A GPU's shared atomics are fast
// only at 32 bits. A CPU's 64-bit additions take a whole float32.
constexpr int LEAF_PIECE_DIGITS_32 = ON_CPU ? 3 : 1;
constexpr int LEAF_PIECE_DIGITS_64 = ON_CPU ? 2 : 1;
// The largest table of leaf sums that a block keeps for itself.
constexpr int LEAF_TABLE_BYTES = ON_CPU ? 16777216 : 49152;
// A GPU saves an atomic by testing a piece of a leaf's sum for zero. A CPU adds a zero faster than it predicts one.
constexpr bool SKIP_ZERO_PIECES = !ON_CPU;
