# HGX or DGX H100: 8 GPUs on NVSwitch, and 8 NDR InfiniBand ports.
schema: 1
version: 1

hardware:
  gpus: 8
  gpu_models: NVIDIA H100 80GB HBM3
  nvlinks: 18
  nvlink_generation: 4
  nvlink_gb_per_s: 25
  fabric_manager: true
  fabric_state: true
  network: infiniband
  rails: 8
  rail_gbit_per_s: 400

limits:
  gpu.idle_power: {max: 150, unit: W, derived: true, source: twice the 67 to 72 W of an idle H100}
  nccl.all_reduce.busbw:
    - when: {collective: all_reduce, nodes: 1, size: 8GiB+, fabric: nvlink}
      min: 440
      unit: GB/s
      derived: true
      source: oracle-quickstart/oci-hpc asks 440 as the mean of 1 to 16 GiB; applied here to the largest size
    - when: {collective: all_reduce, nodes: 2-64, size: 8GiB+, fabric: infiniband}
      min: 350
      unit: GB/s
      derived: true
      source: 90 % of the 390 that a ring reaches on a line rate of 400
    - when: {collective: all_reduce, nodes: 65+, size: 8GiB+, fabric: infiniband}
      min: 300
      unit: GB/s
      derived: true
      source: the failing level of Azure/ai-infrastructure-on-azure at 16 GiB; latency costs a long ring bandwidth
  nccl.alltoall.busbw:
    - when: {collective: alltoall, nodes: 1, size: 8GiB+, fabric: nvlink}
      min: 290
      unit: GB/s
      derived: true
      source: 87 % of the peer bandwidth floor of 335 in Azure/azurehpc-health-checks
    - when: {collective: alltoall, nodes: 2, size: 8GiB+, fabric: infiniband}
      min: 68
      unit: GB/s
      derived: true
      source: 85 % of 80; NVIDIA/cluster-readiness-engine measured 79 on two nodes
    - when: {collective: alltoall, nodes: 3-4, size: 8GiB+, fabric: infiniband}
      min: 47
      unit: GB/s
      derived: true
      source: 85 % of 56, which four nodes reach at 43 GB/s a port
    - when: {collective: alltoall, nodes: 5+, size: 8GiB+, fabric: infiniband}
      min: 36
      unit: GB/s
      derived: true
      source: 85 % of the 43 GB/s a port that many nodes tend to
