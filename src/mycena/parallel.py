"""MindSpore's settings for training on several devices. Mycena runs as one process, and they say so."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable
from typing import Any

from mycena.common.errors import bad_call
from mycena.common.modes import Observed, refuse_in_capture

__all__ = [
    "ParallelMode",
    "get_auto_parallel_context",
    "get_ps_context",
    "set_algo_parameters",
    "set_ps_context",
    "reset_auto_parallel_context",
    "set_auto_parallel_context",
]

_SIZE_VARIABLES = ("RANK_SIZE", "MS_WORKER_NUM", "OMPI_COMM_WORLD_SIZE")


class ParallelMode:
    """The ways to spread training over devices. With one device they all compute the same."""

    STAND_ALONE = "stand_alone"
    DATA_PARALLEL = "data_parallel"
    HYBRID_PARALLEL = "hybrid_parallel"
    SEMI_AUTO_PARALLEL = "semi_auto_parallel"
    AUTO_PARALLEL = "auto_parallel"
    MODE_LIST = (STAND_ALONE, DATA_PARALLEL, HYBRID_PARALLEL, SEMI_AUTO_PARALLEL, AUTO_PARALLEL)


_ONLY_VALUES = {"device_num": 1, "global_rank": 0, "pipeline_stages": 1, "grad_accumulation_step": 1}
_DEFAULTS: dict[str, Any] = {
    "parallel_mode": ParallelMode.STAND_ALONE,
    **_ONLY_VALUES,
    # The rest say how devices cooperate.
    **dict.fromkeys(("gradient_fp32_sync", "loss_repeated_mean"), True),
    **dict.fromkeys(
        ("gradients_mean", "parameter_broadcast", "full_batch", "enable_parallel_optimizer",
         "enable_alltoall", "force_fp32_communication", "sharding_propagation", "auto_pipeline",
         "pipeline_result_broadcast", "optimizer_weight_shard_aggregated_save"),
        False,
    ),
    **dict.fromkeys(("search_mode", "auto_parallel_search_mode"), "recursive_programming"),
    **dict.fromkeys(("strategy_ckpt_load_file", "strategy_ckpt_save_file", "group_ckpt_save_file"), ""),
    **{f"{name}_config": {} for name in ("parallel_optimizer", "pipeline", "strategy_ckpt")},
    "comm_fusion": {},
    "all_reduce_fusion_config": [],
    "communi_parallel_mode": "all_group_parallel",
    "dataset_strategy": "data_parallel",
    "optimizer_weight_shard_size": -1,
}  # fmt: skip


def only_one_process(function: str, request: str) -> Exception:
    return bad_call(NotImplementedError, function, f"{request}, but Mycena trains in one process only.")


def require_alone(function: str) -> None:
    """Refuse to be one of several launched processes, each of which would take itself for the only one."""
    for variable in _SIZE_VARIABLES:
        if (size := os.environ.get(variable, "").strip()) not in ("", "1"):
            raise only_one_process(function, f"{variable} asks for {size} processes")


class _Context(Observed):
    """Each setting is an attribute, and has `get_` and `set_` methods too."""

    def __init__(self) -> None:
        vars(self).update(copy.deepcopy(_DEFAULTS))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        verb, _, setting = name.partition("_")
        setting = setting.replace("fusion_split_indices", "fusion_config")
        if verb not in ("get", "set") or setting not in _DEFAULTS:
            raise AttributeError(f"The parallel context has no attribute {name!r}.")
        if verb == "get":
            return lambda group="": getattr(self, setting)
        return lambda value, group="": set_auto_parallel_context(**{setting: value})


_context = _Context()


def auto_parallel_context() -> _Context:
    return _context


def _require_known(function: str, name: str) -> None:
    if name not in _DEFAULTS:
        raise bad_call(ValueError, function, f"'{name}' is not a setting. They are: {', '.join(_DEFAULTS)}.")


def set_auto_parallel_context(**kwargs: Any) -> None:
    """Record settings. One that asks for more than one device raises, and then none is changed."""
    function = "set_auto_parallel_context"
    refuse_in_capture(f"{function} changes how everything after it runs.")
    given = {"gradients_mean" if name == "mirror_mean" else name: value for name, value in kwargs.items()}
    for name, value in given.items():
        _require_known(function, name)
        if value != _ONLY_VALUES.get(name, value):
            raise only_one_process(function, f"'{name}' is {value!r}")
        if name == "parallel_mode" and value not in ParallelMode.MODE_LIST:
            raise bad_call(
                ValueError, function, f"'{name}' must be in {ParallelMode.MODE_LIST}, not {value!r}."
            )
    vars(_context).update(copy.deepcopy(given))


def get_auto_parallel_context(attr_key: str) -> Any:
    """The present value of a setting."""
    _require_known("get_auto_parallel_context", attr_key)
    return getattr(_context, attr_key)


def reset_auto_parallel_context() -> None:
    """Give every setting its first value."""
    set_auto_parallel_context(**_DEFAULTS)


def set_algo_parameters(**kwargs: Any) -> None:
    """Hints for the search over ways to split a network. With one device there is one way."""


def set_ps_context(enable_ps: bool = False) -> None:
    """Only to say that there is no parameter server."""
    if enable_ps:
        raise only_one_process("set_ps_context", "a parameter server was asked for")


def get_ps_context(attr_key: str) -> bool:
    """'enable_ps' is False."""
    if attr_key != "enable_ps":
        raise only_one_process("get_ps_context", f"{attr_key!r} concerns a parameter server")
    return False


_get_device_num = _get_stage_device_num = _context.get_device_num
_get_enable_parallel_optimizer = _context.get_enable_parallel_optimizer
_get_full_batch = _context.get_full_batch
_get_global_rank = _context.get_global_rank
_get_gradients_mean = _get_mirror_mean = _context.get_gradients_mean
_get_parallel_mode = _context.get_parallel_mode
_get_parameter_broadcast = _context.get_parameter_broadcast
_get_pipeline_stages = _context.get_pipeline_stages
