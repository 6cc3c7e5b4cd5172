"""Every constant of the launch plans that may be tuned. None of them changes a result.

The kernels' constants stand in kernels_cu/common/tuning.cuh alone. `GPU` and `CPU` hold its integers by name, and a
device's `tuned` is the one that its kernels are compiled with.
"""

import re

from .sources import KERNELS

_DEFINITIONS = re.findall(
    r"^constexpr int (\w+) = (?:ON_CPU \? (\d+) : )?(\d+);",
    (KERNELS / "common/tuning.cuh").read_text("ascii"),
    re.MULTILINE,
)
GPU: dict[str, int] = {name: int(gpu) for name, _, gpu in _DEFINITIONS}
CPU: dict[str, int] = {name: int(cpu or gpu) for name, cpu, gpu in _DEFINITIONS}

# common

# Enough blocks to even out the tail, and few enough that each thread's set-up is spread over many items.
BLOCKS_PER_MULTIPROCESSOR = 32
# Row-wise plans take rows in batches whose scratch is about this large.
SCRATCH_BYTES = 2**28
# The weights that one team of count_positive reads, so that a long row is spread over many teams.
CHECK_SEGMENT = 2048

# rounding

# random: logits and categories

# One warp takes a row of logits with this many tiles or fewer, and a block any longer one.
LOGITS_TILES_FOR_A_WARP = 8
# In a pass by the whole grid, a warp takes several tiles of a row once each multiprocessor has this many warps, which
# spreads the cost of finding the row. It takes at most this many, so that the last warps end together.
LOGITS_WARPS_PER_MULTIPROCESSOR = 64
LOGITS_MOST_TILES_IN_A_PART = 8
# A survey has room for one candidate in this many tokens. A longer list would be no quicker to read than the row.
LOGITS_TOKENS_PER_CANDIDATE = 3
# The tiles of a score's gradient that one warp writes, which spreads the cost of finding the row.
SCORES_TILES_IN_A_PART = 16
# A thread sums at least this many weights of a short row by itself, which is cheaper than a scan across lanes.
CATEGORICAL_LEAST_ITEMS = 16
# Up to this many draws from a row of one tile search its sums in registers; more pay for tables.
CATEGORICAL_SHORT_ROW_DRAWS = 16
# The bytes moved for each category in building tables.
CATEGORICAL_TABLE_TRAFFIC = 24
# Up to this many draws without replacement take one read and a sort for each segment; more take two reads and one sort.
RACE_FEW_DRAWS = 64
# A segment pays for a sort or a table of its own, so rows are cut only to fill the device, and not below this length.
RACE_BLOCKS_PER_MULTIPROCESSOR = 4
RACE_LEAST_SEGMENT = 8192

# random: element-wise laws and dirichlet

# The runs that a thread takes of a short row. More make the team smaller, and its reductions cheaper.
DIRICHLET_TRIPS = 4
# The most gamma draws of a block, so that its rejects fit its queue.
GAMMA_BLOCK_DRAWS = 8192

# init

# A bilinear fill computes one period and copies it, if the array holds this many.
BILINEAR_LEAST_REPEATS = 8

# calibration

# Every block clears and writes out a whole table, so there are only as many as run at once.
HISTOGRAM_BLOCKS_PER_MULTIPROCESSOR = 3
# The values that a thread must count to be worth starting.
HISTOGRAM_LEAST_ITEMS = 16
# A part of a tally is worth writing for this many values a bin.
TALLY_LEAST_VALUES_PER_BIN = 4
# With this many rows, each shorter than this, a thread of `extremes` does better to go down the columns.
EXTREMES_LEAST_ROWS = 16
EXTREMES_LONG_ROW_BYTES = 2048
# The threads that share a row too short for a warp. One size between spares compiling a kernel for each.
EXTREMES_SMALL_TEAM = 4
# The loads that pay for a thread's atomics at the end.
EXTREMES_LEAST_TRIPS = 16
# As many as run at once.
EXTREMES_BLOCKS_PER_MULTIPROCESSOR = 4

# boosting

# Writing a block's table out costs about as much as adding this many rows to it.
FEATURE_LEAST_BLOCK_ROWS = 1000
# As many as run at once, at 40 registers a thread.
FEATURE_BLOCKS_PER_MULTIPROCESSOR = 3
# As many as run at once, since each writes out a table.
LEAF_BLOCKS_PER_MULTIPROCESSOR = 4
# Clearing and writing out this many counters costs what one row's global atomics would.
LEAF_COUNTERS_PER_ROW = 32
