"""The group of processes that train together, which in Mycena has one member."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mycena.common.errors import bad_call
from mycena.parallel import only_one_process, require_alone

__all__ = [
    "GlobalComm", "HCCL_WORLD_COMM_GROUP", "MCCL_WORLD_COMM_GROUP", "NCCL_WORLD_COMM_GROUP", "create_group",
    "destroy_group", "get_group_rank_from_world_rank", "get_group_size", "get_local_rank",
    "get_local_rank_size", "get_process_group_ranks", "get_rank", "get_world_rank_from_group_rank", "init",
    "release",
]  # fmt: skip

HCCL_WORLD_COMM_GROUP = "hccl_world_group"
NCCL_WORLD_COMM_GROUP = "nccl_world_group"
MCCL_WORLD_COMM_GROUP = "mccl_world_group"

_created: set[str] = set()


class GlobalComm:
    """What `init` has set up."""

    BACKEND = "mccl"
    WORLD_COMM_GROUP = MCCL_WORLD_COMM_GROUP
    INITED = False


def init(backend_name: str | None = None) -> None:
    """Form a group of this process alone. It raises if a launcher has started several."""
    if backend_name not in (None, "hccl", "nccl", "mccl"):
        message = f"'backend_name' must be 'hccl', 'nccl' or 'mccl', but got {backend_name!r}."
        raise bad_call(ValueError, "init", message)
    require_alone("init")
    GlobalComm.INITED = True


def release() -> None:
    """Undo `init`."""
    GlobalComm.INITED = False
    _created.clear()


def _require_group(function: str, group: str, rank: int = 0) -> None:
    require_alone(function)
    if group not in (HCCL_WORLD_COMM_GROUP, NCCL_WORLD_COMM_GROUP, MCCL_WORLD_COMM_GROUP, *_created):
        raise bad_call(ValueError, function, f"there is no group {group!r}.")
    if rank != 0:
        raise only_one_process(function, f"the rank {rank!r} was named")


def create_group(group: str, rank_ids: Sequence[int], options: Any = None) -> None:
    """Name a group. Its only rank can be 0."""
    if list(rank_ids) != [0]:
        raise only_one_process("create_group", f"'rank_ids' is {rank_ids!r}")
    _created.add(group)


def destroy_group(group: str) -> None:
    _require_group("destroy_group", group)
    _created.discard(group)


def get_process_group_ranks(group: str = MCCL_WORLD_COMM_GROUP) -> list[int]:
    _require_group("get_process_group_ranks", group)
    return [0]


def get_rank(group: str = MCCL_WORLD_COMM_GROUP) -> int:
    """This process's place in a group."""
    _require_group("get_rank", group)
    return 0


def get_group_size(group: str = MCCL_WORLD_COMM_GROUP) -> int:
    """The number of processes in a group."""
    _require_group("get_group_size", group)
    return 1


def get_world_rank_from_group_rank(group: str, group_rank_id: int) -> int:
    _require_group("get_world_rank_from_group_rank", group, group_rank_id)
    return 0


def get_group_rank_from_world_rank(world_rank_id: int, group: str) -> int:
    _require_group("get_group_rank_from_world_rank", group, world_rank_id)
    return 0


get_local_rank, get_local_rank_size = get_rank, get_group_size
