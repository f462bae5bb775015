packrun_library(slurm
  SOURCES allocation.cpp launcher.cpp queue.cpp requeue.cpp script.cpp tool.cpp watch.cpp
  PUBLIC packrun_manifest
  PRIVATE packrun_mpi fmt::fmt)
