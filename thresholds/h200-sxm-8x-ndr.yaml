# HGX or DGX H200. Its NVLink and its network are those of the H100, and so are their limits.
schema: 1
version: 1
extends: h100-sxm-8x-ndr

hardware:
  gpu_models: NVIDIA H200

limits:
  gpu.idle_power: {max: 170, unit: W, derived: true, source: the H100 limit plus 20 W for the larger memory}
