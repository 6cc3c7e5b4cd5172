"""What each rank of test_dtensor.py runs: python -m tests.interop.dtensor_ranks FOLDER RANK RANKS"""

import datetime
import functools
import pickle
import sys
import traceback
from pathlib import Path

import numpy as np
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

import gpukern as gk
from tests.interop.drawing import DRAWING
from tests.interop.frameworks import CHUNKED, WRITING, X, arrays_of, from_torch, to_torch
from tests.interop.ranks import error_of

LAYOUTS = {"rows": (0, 0), "columns": (-1, -1), "tiles": (0, -1), "replicas": (None, 1)}


def transformer():
    layer = torch.nn.TransformerEncoderLayer(12, 3, 25, batch_first=True)
    encoder = torch.nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    return torch.nn.Sequential(torch.nn.Embedding(37, 12), encoder, torch.nn.Linear(12, 1))


def initialized(model):
    overrides = {"0.weight": gk.init.TruncatedNormal(0.02), "*.linear2.weight": gk.init.Orthogonal()}
    return gk.init.initialize(model, gk.init.Xavier(), rng=7, overrides=overrides)


def sharded_transformer(mesh):
    with torch.device("meta"):
        model = transformer()
    if mesh.ndim == 2:
        parallelize_module(model[1].layers[0].linear1, mesh["tensor"], ColwiseParallel())
    for module in (*model[1].layers, model):
        fully_shard(module, mesh=mesh["data"])
    initialized(model.to_empty(device="cpu"))
    return {name: whole(parameter) for name, parameter in model.named_parameters()}


def distributor(mesh, axes):
    def put(array):
        placements = [Replicate() if axis is None or not array.ndim else Shard(axis % array.ndim) for axis in axes]
        return distribute_tensor(to_torch(array), mesh, placements[-mesh.ndim :], src_data_rank=None)

    return put


def whole(tensor):
    """Through bytes, since gloo carries neither float8 nor every integer."""
    assert isinstance(tensor, DTensor)
    local = tensor.to_local().detach()
    bits = local.view(getattr(torch, {1: "int8", 2: "float16", 4: "int32", 8: "int64"}[local.itemsize]))
    full = DTensor.from_local(bits, tensor.device_mesh, tensor.placements, shape=tensor.shape, stride=tensor.stride())
    return from_torch(full.full_tensor().view(tensor.dtype))


def others(mesh):
    x, replicas = distributor(mesh, (0, -1))(X), distributor(mesh, (None, None))(X)
    halves = DTensor.from_local(to_torch(X / mesh.size()), mesh, [Partial()] * mesh.ndim)
    compiled = torch.compile(lambda x: gk.random.gamma(x, rng=1), fullgraph=True, backend="aot_eager")
    out = torch.zeros_like(distributor(mesh, (-1, 0))(X))
    mixed = {"a.weight": to_torch(X), "b.weight": torch.zeros_like(replicas)}
    gk.init.initialize(mixed, gk.init.Xavier())
    return {
        "fresh weights": from_torch(mixed["b.weight"].to_local()),
        "placements": gk.random.gamma(x, rng=1).placements == x.placements,
        "fresh": from_torch(gk.random.gamma(replicas).to_local()),
        "gamma": [
            whole(gk.random.gamma(halves, rng=1)),
            whole(compiled(x)),
            whole(gk.random.gamma(x, rng=1, out=out)),
        ],
        "mixed": whole(gk.random.normal(x, to_torch(X[0]), rng=1)),
        "dirichlet": whole(gk.random.dirichlet(x, rng=1, out=torch.zeros_like(x))),
        "one row": whole(gk.rounding.quantize_blocks(distributor(mesh, (0, 0))(X[:1]), "nvfp4").scales),
        "one row's threshold": whole(gk.calibration.calibrate(distributor(mesh, (0, 0))(X[:1]), axis=1)),
    }


def unseeded(mesh):
    """This rank's replica of each random call's results, for each source of keys that differs between the ranks."""
    torch.manual_seed(mesh.get_rank())
    put, restored = distributor(mesh, (None, None)), gk.Generator.from_state(gk.Generator().state)
    sources = {"None": None, "Generator": gk.Generator(), "NumPy's": np.random.default_rng()}
    calls = {
        (name, source): functools.partial(example.run, put, rng=rng)
        for name, example in DRAWING.items()
        for source, rng in sources.items()
        if example.needs != "state" and mesh.ndim == 1
    }
    calls["restored"] = lambda: gk.random.gamma(put(X), rng=restored)
    calls["spawned"] = lambda: gk.random.gamma(put(X), rng=restored.spawn(1)[0])
    calls["no row seed"] = lambda: gk.random.sample_logits(put(X * 0), row_seeds=[None] * len(X), row_steps=0)
    calls["Gamma"] = lambda: gk.torch.Gamma(put(X), put(X), validate_args=False).rsample()
    return {name: [from_torch(own.to_local()) for own in arrays_of(call())] for name, call in calls.items()}


def refusals(mesh):
    """Each call communicates, and only the last rank holds the NaN. The last call shows that they are still in step."""
    bad, put, across = X.copy(), distributor(mesh, (0, 0)), distributor(mesh, (-1, -1))
    bad[-1, -1] = np.nan
    rows, leaves = put(bad[:, -1]), put(np.zeros(len(X), np.int32))
    calls = {
        "calibrate": lambda: gk.calibration.calibrate(put(bad)),
        "discretize_gradients": lambda: gk.boosting.discretize_gradients(rows, rows, rng=1),
        "leaf_outputs": lambda: gk.boosting.leaf_outputs(rows, rows, leaves, 2),
        "a shared key": lambda: gk.random.gamma(put(bad)),
        "an input that moves": lambda: gk.random.gamma(put(bad), across(X), rng=1),
        "a shared key, and out": lambda: gk.random.gamma(put(bad), out=put(X), rng=gk.Generator()),
    }
    errors = {name: error_of(call) for name, call in calls.items()}
    return errors, whole(gk.calibration.calibrate(put(X)))


def main(folder, rank, ranks):
    store, patience = torch.distributed.FileStore(str(folder / "store")), datetime.timedelta(seconds=300)
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=ranks, timeout=patience)
    shape, names = ((2,), ("data",)) if ranks == 2 else ((2, 2), ("data", "tensor"))
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=names)
    report = {"transformer": sharded_transformer(mesh), "others": others(mesh)}
    report |= {"unseeded": unseeded(mesh), "refusals": refusals(mesh)}
    for layout in ("rows", "columns") if ranks == 2 else ("tiles", "replicas"):
        for name, case in (CHUNKED | WRITING).items():
            try:
                report[layout, name] = [whole(result) for result in arrays_of(case(distributor(mesh, LAYOUTS[layout])))]
            except Exception:
                report[layout, name] = traceback.format_exc()
    (folder / f"{rank}.pickle").write_bytes(pickle.dumps(report))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
