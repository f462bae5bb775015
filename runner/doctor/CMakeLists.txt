packrun_library(doctor
  SOURCES cluster_checks.cpp device_checks.cpp storage_check.cpp
  PUBLIC packrun_coordinator
  PRIVATE packrun_slurm fmt::fmt)
