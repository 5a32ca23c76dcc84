"""Where each `c10d::*` operator keeps its group, its peer and its buffer."""

from dataclasses import dataclass
from typing import Any

import torch

from otel_mgprof import schema

# Operator: span name, the argument whose size counts, and whether that holds only one rank's part.
OPERATORS: dict[str, tuple[str, int | None, bool]] = {
    "allreduce_": (schema.ALL_REDUCE, 0, False),
    "allreduce_coalesced_": (schema.ALL_REDUCE, 0, False),
    "allgather_": (schema.ALL_GATHER, 0, False),
    "_allgather_base_": (schema.ALL_GATHER, 0, False),
    "allgather_coalesced_": (schema.ALL_GATHER, 0, False),
    "allgather_into_tensor_coalesced_": (schema.ALL_GATHER, 0, False),
    "reduce_scatter_": (schema.REDUCE_SCATTER, 1, False),
    "_reduce_scatter_base_": (schema.REDUCE_SCATTER, 1, False),
    "reduce_scatter_tensor_coalesced_": (schema.REDUCE_SCATTER, 1, False),
    "alltoall_": (schema.ALL_TO_ALL, 1, False),
    "alltoall_base_": (schema.ALL_TO_ALL, 1, False),
    "broadcast_": (schema.BROADCAST, 0, False),
    "reduce_": (schema.REDUCE, 0, False),
    "gather_": (schema.GATHER, 1, True),
    "scatter_": (schema.SCATTER, 0, True),
    "barrier": (schema.BARRIER, None, False),
    "monitored_barrier_": (schema.BARRIER, None, False),
    "send": (schema.SEND, 0, False),
    "recv_": (schema.RECV, 0, False),
    "recv_any_source_": (schema.RECV, 0, False),
}


@dataclass(slots=True)
class Operation:
    name: str
    sized_at: int | None
    size_is_per_rank: bool
    group_at: int
    peer_at: int | None
    async_at: int | None  # torch 2.7 has this argument on few operators
    is_message: bool
    blocks: bool  # returns no Work
    may_be_bucket: bool

    @classmethod
    def of(cls, operator: Any) -> "Operation":
        signature = operator._schema
        name, sized_at, per_rank = OPERATORS[signature.name.removeprefix("c10d::")]
        at = {argument.name: index for index, argument in enumerate(signature.arguments)}
        peer_at = next((at[key] for key in ("dst", "src", "root_rank") if key in at), None)
        async_at = at.get("async_op", at.get("asyncOp"))
        is_message = name in (schema.SEND, schema.RECV)
        blocks, may_be_bucket = not signature.returns, signature.name == "c10d::allreduce_"
        return cls(name, sized_at, per_rank, at["process_group"], peer_at, async_at, is_message, blocks, may_be_bucket)


def size_of(tensors: Any) -> int:
    size = 0
    for tensor in tensors if type(tensors) is list else (tensors,):
        try:
            size += size_of(tensor) if type(tensor) is list else tensor.nbytes
        except RuntimeError:  # a sparse one
            size += tensor._values().nbytes + tensor._indices().nbytes
    return size


def first_tensor(tensors: Any) -> Any:
    while type(tensors) is list:
        tensors = tensors[0] if tensors else None
    return tensors


def storage_of(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_sparse else int(tensor.untyped_storage()._cdata)
