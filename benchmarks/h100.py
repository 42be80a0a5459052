"""Compile for an H100 with XLA's GPU compiler, on a machine that need not have one.

Nothing runs, and nothing is autotuned. It needs the extra `gpu-compiler`.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

DEVICE = {
    "threads_per_block_limit": 1024,
    "threads_per_warp": 32,
    "threads_per_core_limit": 2048,
    "core_count": 132,
    "fpus_per_core": 128,
    "shared_memory_per_block": 49152,
    "shared_memory_per_block_optin": 232448,
    "shared_memory_per_core": 233472,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 65535,
    "block_dim_limit_z": 65535,
    "registers_per_core_limit": 65536,
    "registers_per_block_limit": 65536,
    "cuda_compute_capability": "{ major: 9 }",
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 52_428_800,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 85_000_000_000,
}
PLATFORM = """
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 8 } runtime_version { major: 12 minor: 9 }
"""


class Program(NamedTuple):
    """A compiled program. Its scratch memory is in units of the input's float32 matrices."""

    text: str
    copies: int  # kernels that only copy a matrix or change its layout
    scratch: float


@cache
def _device() -> Any:
    jax.devices()  # loads the plugin
    fields = " ".join(f"{name}: {value}" for name, value in DEVICE.items())
    target = f"gpu_device_info {{ {fields} }} {PLATFORM}"
    return topologies.get_topology_desc(
        "h100", "cuda", target_config=target, topology="1x1x1"
    ).devices[0]


def compiled(function: Callable[..., Any], shape: tuple[int, ...]) -> Program:
    """`function` of one float32 array, whose last axis is over the variables."""
    sharding = NamedSharding(Mesh([_device()], ("device",)), PartitionSpec())
    given = jax.ShapeDtypeStruct(shape, "float32", sharding=sharding)
    program = jax.jit(function).lower(given).compile({"xla_gpu_autotune_level": "0"})
    text, p = program.as_text(), shape[-1]
    moves = re.findall(r"%(?:wrapped_transpose|wrapped_copy|copy)[\d.]* = \w+\[([\d,]+)\]", text)
    copies = [shape for shape in moves if shape.split(",").count(str(p)) > 1]
    return Program(text, len(copies), program.memory_analysis().temp_size_in_bytes / 4 / given.size)
