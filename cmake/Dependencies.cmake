# Third-party libraries, and the choice between a CUDA build and a CPU build.

include(Libraries)
if(PACKRUN_MISSING)
  list(JOIN PACKRUN_MISSING ", " missing)
  message(FATAL_ERROR "Not found, or too old: ${missing}. Add their folders to CMAKE_PREFIX_PATH, "
                      "or run scripts/setup to install them. docs/install.md lists the versions.")
endif()
find_package(LibTorch 2.10 REQUIRED)

# Only manifests that name Python code need it, and PACKRUN_PYTHON can name another at run time.
find_package(Python3 QUIET COMPONENTS Interpreter)
set(PACKRUN_BUILD_PYTHON python3)
if(Python3_FOUND)
  set(PACKRUN_BUILD_PYTHON ${Python3_EXECUTABLE})
endif()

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

# The launcher that belongs to the MPI in use, which need not be the first on PATH.
cmake_path(GET MPI_C_COMPILER PARENT_PATH mpi_programs)
find_program(PACKRUN_MPIRUN NAMES mpirun mpiexec NAMES_PER_DIR HINTS ${mpi_programs})

string(CONCAT summary "${PACKRUN_BACKEND} build on LibTorch ${LibTorch_VERSION} "
                      "(${LibTorch_LIBRARY_DIR}), for ${PACKRUN_MPIRUN}")
set(PACKRUN_SUMMARY "${summary}" CACHE INTERNAL "What scripts/setup reports")
message(STATUS "packrun: ${PACKRUN_SUMMARY}")
