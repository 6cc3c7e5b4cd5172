"""What each rank of tests/test_groups.py runs: python -m tests.interop.ranks FOLDER RANK CUT..."""

import datetime
import pickle
import sys
from pathlib import Path

import numpy as np
import torch

import gpukern as gk
from gpukern import boosting, calibration
from tests.interop.frameworks import BINNED, LEAVES, G, H, arrays_of, from_torch, to_torch

# The ranks' ranges differ by many octaves.
GRADIENTS = G * np.exp2(np.arange(G.size, dtype=np.float32) // 200)
CHANNELS = np.stack([GRADIENTS, H, 0 * H], 1)


def train(put, rows, group):
    g, h, leaves, binned, channels = (put(array[rows]) for array in (GRADIENTS, H, LEAVES, BINNED, CHANNELS))
    codes = boosting.discretize_gradients(g, h, num_bins=16, rng=gk.Generator(3), group=group)
    bounded = boosting.discretize_gradients(g, h, max_abs=(2.0**17, 7), rng=4, group=group)
    histogram = calibration.Histogram(1, 64).update(channels)
    histogram = histogram if group is None else histogram.all_reduce()
    sharded = [codes.packed, bounded.packed]
    shared = [
        *arrays_of(codes)[1:],
        boosting.feature_histograms(binned, codes, 11, group=group),
        boosting.leaf_outputs(g, h, leaves, 6, l1=0.5, group=group),
        histogram.threshold(percentile=90),
        calibration.calibrate(g, "mse", bins=256, group=group),
        # It lies in the fine bins.
        calibration.calibrate(g, percentile=0.5, group=group),
    ]
    return sharded, shared, histogram


def mistakes(odd, group):
    """Calls in which only the `odd` rank is wrong."""
    g = np.where(odd and np.arange(G.size) == 7, np.nan, G)
    sparse = to_torch(G).to_sparse() if odd else to_torch(G)
    own_scales = boosting.discretize_gradients(G * (1 + odd), H)
    codes, shared = boosting.discretize_gradients(G, H), {"group": group}
    return {
        "gradient": lambda: boosting.discretize_gradients(g, H, **shared),
        "tensor": lambda: boosting.leaf_outputs(to_torch(g), H, LEAVES, 5, **shared),
        "sparse": lambda: boosting.leaf_outputs(sparse, H, LEAVES, 5, **shared),
        "meta": lambda: boosting.discretize_gradients(torch.ones(G.size, device="meta") if odd else G, H, **shared),
        "penalty": lambda: boosting.leaf_outputs(G, H, LEAVES, 5, l2=-1 if odd else 0, **shared),
        "bin": lambda: boosting.feature_histograms(BINNED + odd, codes, 11, **shared),
        "batch": lambda: calibration.calibrate([G, g], **shared),
        "offset": lambda: boosting.discretize_gradients(G, H, offset=int(odd), **shared),
        "seed": lambda: boosting.discretize_gradients(G, H, rng=-int(odd), **shared),
        "num_bins": lambda: boosting.discretize_gradients(G, H, num_bins=4 + odd, **shared),
        "rng": lambda: boosting.discretize_gradients(G, H, rng=int(odd), **shared),
        "l2": lambda: boosting.leaf_outputs(G, H, LEAVES, 5, l2=int(odd), **shared),
        "num_leaves": lambda: boosting.leaf_outputs(G, H, LEAVES, 5 + odd, **shared),
        "scales": lambda: boosting.feature_histograms(BINNED, own_scales, 11, **shared),
        "channels": lambda: calibration.Histogram(0).update(G[: 2 + odd]).all_reduce(group),
        "function": lambda: (
            calibration.calibrate(G, **shared) if odd else boosting.leaf_sums(G, H, LEAVES, 5, **shared)
        ),
        "no values": lambda: calibration.calibrate([], **shared),
    }


def error_of(call):
    try:
        call()
    except (TypeError, ValueError) as error:
        return f"{type(error).__name__}: {error}"
    return "nothing was raised"


def main(folder, rank, cuts):
    distributed, rows = torch.distributed, slice(cuts[rank], cuts[rank + 1])
    store, patience = distributed.FileStore(str(folder / "store")), datetime.timedelta(seconds=60)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=len(cuts) - 1, timeout=patience)
    world = distributed.group.WORLD
    # First, so that the results below also show that the ranks are still in step.
    report = {"errors": {name: error_of(call) for name, call in mistakes(rank == 1, world).items()}}
    report["numpy"] = train(np.array, rows, world)
    sharded, shared, histogram = train(to_torch, rows, world)
    report["torch"] = [*map(from_torch, sharded)], [*map(from_torch, shared)], histogram
    last_two = distributed.new_group([len(cuts) - 3, len(cuts) - 2])
    if rank >= len(cuts) - 3:
        report["last two"] = boosting.discretize_gradients(GRADIENTS[rows], H[rows], rng=5, group=last_two).packed
    (folder / f"{rank}.pickle").write_bytes(pickle.dumps(report))
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), [int(cut) for cut in sys.argv[3:]])
