packrun_library(coordinator
  SOURCES
    checked_manifest.cpp
    checkpoint_kinds.cpp
    checkpoints.cpp
    coordinator.cpp
    coordinator_faults.cpp
    decisions.cpp
    devices.cpp
    examiner.cpp
    gpu_audit.cpp
    halving.cpp
    inquest.cpp
    inspection_cache.cpp
    pipeline.cpp
    ranks.cpp
    remaining_work.cpp
    rivals.cpp
    settler.cpp
    winner.cpp
    workload.cpp
  PUBLIC packrun_manifest packrun_mpi packrun_profiles packrun_schedulers
  PRIVATE packrun_worker_logic fmt::fmt)
