# Third-party libraries, and the choice between a CUDA build and a CPU build.

include(Libraries)
if(PACKRUN_MISSING)
  list(JOIN PACKRUN_MISSING " " debian)
  list(JOIN PACKRUN_MISSING_CONDA " " conda)
  message(FATAL_ERROR "Some libraries are missing or too old. Install them with one of\n"
                      "  apt-get install ${debian}\n  conda install -c conda-forge ${conda}\n"
                      "or add their folders to CMAKE_PREFIX_PATH. In a checkout, scripts/setup "
                      "installs them. docs/install.md lists the versions.")
endif()
find_package(LibTorch 2.10 REQUIRED)

# Only manifests that name Python code need it, and PACKRUN_PYTHON can name another at run time.
find_package(Python3 QUIET COMPONENTS Interpreter)

set(PACKRUN_IMAGES ON)
if(PACKRUN_MISSING_FOR_IMAGES)
  set(PACKRUN_IMAGES OFF)
  list(JOIN PACKRUN_MISSING_FOR_IMAGES ", " missing)
  message(NOTICE "packrun: building without the dataset `images` (not found: ${missing}). It needs "
                 "libjpeg-turbo and libpng with their headers; see docs/install.md.")
endif()

set(PACKRUN_CUDA AUTO CACHE STRING "Build the GPU path: ON, OFF, or AUTO (if it can be built)")
set(PACKRUN_BACKEND cpu)
if(PACKRUN_CUDA)
  include(Cuda)
endif()

set(PACKRUN_BUILT_FOR "torch ${LibTorch_VERSION}")
set(cuda_major)
if(PACKRUN_BACKEND STREQUAL "cuda")
  set(cuda_major ${LibTorch_CUDA_MAJOR})
  string(APPEND PACKRUN_BUILT_FOR " with CUDA ${cuda_major}")
endif()
set(PACKRUN_TORCH_VERSION ${LibTorch_VERSION} CACHE INTERNAL "The torch that the worker needs")
set(PACKRUN_TORCH_CUDA "${cuda_major}" CACHE INTERNAL "Its CUDA; empty for a CPU build")

set(PACKRUN_MPI_NAME "an MPI")
if(MPI_FOUND)
  # The launcher that belongs to the MPI in use, which need not be the first on PATH.
  cmake_path(GET MPI_C_COMPILER PARENT_PATH mpi_programs)
  find_program(PACKRUN_MPIRUN NAMES mpirun mpiexec NAMES_PER_DIR HINTS ${mpi_programs})
  include(CheckSymbolExists)
  block()
    set(CMAKE_REQUIRED_LIBRARIES MPI::MPI_C)
    set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
    check_symbol_exists(OPEN_MPI mpi.h PACKRUN_HAS_OPEN_MPI)
  endblock()
  set(PACKRUN_MPI_NAME "MPICH or one of its family")
  if(PACKRUN_HAS_OPEN_MPI)
    set(PACKRUN_MPI_NAME "Open MPI")
  endif()
  set(ranks "for ${PACKRUN_MPIRUN}")
else()
  set(ranks "without MPI, so for one host")
endif()

string(CONCAT summary "${PACKRUN_BACKEND} build on LibTorch ${LibTorch_VERSION} "
                      "(${LibTorch_LIBRARY_DIR}), ${ranks}")
set(PACKRUN_SUMMARY "${summary}" CACHE INTERNAL "What scripts/setup reports")
message(STATUS "packrun: ${PACKRUN_SUMMARY}")
