"""Trains with `StochasticRounding` on one of two ranks: python -m tests.interop.rounding_ranks FOLDER RANK"""

import datetime
import pickle
import sys
from pathlib import Path

import torch
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

import gpukern as gk
from tests.interop.frameworks import from_torch
from tests.interop.optimizer_ranks import load, new_model, save, take_steps

SAVED_STEP, STEPS = 2, 4


OPTIMIZERS = {
    "no state": lambda model: torch.optim.SGD(model.parameters(), 0.01),
    "element-wise": lambda model: torch.optim.SGD(model.parameters(), 0.01, momentum=0.9),
    "not listed": lambda model: torch.optim.ASGD(model.parameters(), 0.01),
    # PyTorch's Muon cannot step the last layer, whose one row is sharded.
    "Muon": lambda model: torch.optim.Muon([model[0].weight, model[1].weight], 0.01),
}


def wrapped(name, model, seed=7):
    return gk.torch.StochasticRounding(OPTIMIZERS[name](model), seed=seed)


def whole_weights(model):
    return [from_torch(getattr(param, "full_tensor", param.detach)().detach()) for param in model.parameters()]


def sharded(model, mesh):
    return fully_shard(model, mesh=mesh, shard_placement_fn=lambda param: Shard(1) if param.shape == (67, 64) else None)


def unbroken_and_resumed(name, mesh, folder):
    ends = []
    for is_resumed in (False, True):
        model = sharded(new_model(), mesh)
        optimizer = wrapped(name, model, 0 if is_resumed else 7)
        if is_resumed:
            load(model, optimizer, folder)
        else:
            take_steps(model, optimizer, range(SAVED_STEP))
            optimizer.zero_grad()
            save(model, optimizer, folder)
        take_steps(model, optimizer, range(SAVED_STEP, STEPS))
        ends.append(whole_weights(model))
    return ends


def replica(rank):
    """Each rank has batches of its own, so they stay equal only while DDP's hooks run."""
    model = torch.nn.parallel.DistributedDataParallel(new_model())
    take_steps(model, wrapped("element-wise", model), range(10 * rank, 10 * rank + STEPS))
    return whole_weights(model)


def float8_weights(mesh):
    """For each of our optimizers: the ends of a run with torchao's wrappers, and without, from the same gradients."""
    from torchao.float8 import Float8LinearConfig, convert_to_float8_training

    ends = []
    for make in (lambda model: gk.torch.AdamW(model.parameters()), lambda model: wrapped("element-wise", model)):
        torch.manual_seed(0)
        # gloo has no float8. Beside a bias, FSDP gathers the weights as bytes.
        model, plain = (torch.nn.Sequential(torch.nn.Linear(32, 16)).bfloat16() for _ in range(2))
        plain.load_state_dict(model.state_dict())
        convert_to_float8_training(model, config=Float8LinearConfig(enable_fsdp_float8_all_gather=True, emulate=True))
        fully_shard(model, mesh=mesh)
        assert type(model[0].weight.to_local()).__name__ == "WeightWithDynamicFloat8CastTensor"
        optimizers = make(model), make(plain)
        for _ in range(2):
            model.zero_grad()
            model(torch.randn(16, 32).bfloat16()).square().sum().backward()
            plain[0].weight.grad = model[0].weight.grad.full_tensor()
            for optimizer in optimizers:
                optimizer.step()
        ends.append(
            [
                from_torch(model[0].weight.detach().float().full_tensor() + 0),
                from_torch(plain[0].weight.detach().float()),
            ]
        )
    return ends


def added_lists(mesh):
    """In place and not, on every placement, and on the whole."""
    x, update = (list(own) for own in torch.randn(2, 3, 5, 7, generator=torch.Generator().manual_seed(0)).bfloat16())
    placements = [Shard(0)], [Shard(1)], [Replicate()]
    cut, cut_update = (
        [distribute_tensor(a.clone(), mesh, p) for a, p in zip(own, placements, strict=True)] for own in (x, update)
    )
    ends = [gk.rounding.stochastic_add(cut, cut_update, 0.01, rng=1, out=out) for out in (None, cut)]
    assert [own.placements for own in ends[0]] == [own.placements for own in cut]
    whole = gk.rounding.stochastic_add(x, update, 0.01, rng=1)
    return [*([from_torch(own.full_tensor()) for own in end] for end in ends), list(map(from_torch, whole))]


def main(folder, rank):
    patience = datetime.timedelta(seconds=300)
    torch.distributed.init_process_group("gloo", f"file://{folder}/group", patience, world_size=2, rank=rank)
    mesh = torch.distributed.init_device_mesh("cpu", (2,))
    report = {name: unbroken_and_resumed(name, mesh, folder / name) for name in OPTIMIZERS}
    report |= {"replica": replica(rank), "float8": float8_weights(mesh), "lists": added_lists(mesh)}
    (folder / f"{rank}.pickle").write_bytes(pickle.dumps(report))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
