packrun_library(mpi
  SOURCES binding.cpp launch.cpp library.cpp world.cpp
  PUBLIC packrun_protocol
  PRIVATE MPI::MPI_C fmt::fmt)
target_compile_definitions(packrun_mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
set_source_files_properties(library.cpp PROPERTIES
  COMPILE_DEFINITIONS PACKRUN_MPIRUN="${PACKRUN_MPIRUN}")
