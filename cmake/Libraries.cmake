# Finds the compiled libraries other than LibTorch. PACKRUN_MISSING lists Debian's packages of those
# that it cannot find, and PACKRUN_MISSING_CONDA conda-forge's.

set(PACKRUN_MISSING)
set(PACKRUN_MISSING_CONDA)
macro(packrun_find debian conda name)
  find_package(${name} ${ARGN} QUIET)
  if(NOT ${name}_FOUND)
    list(APPEND PACKRUN_MISSING ${debian})
    list(APPEND PACKRUN_MISSING_CONDA ${conda})
  endif()
endmacro()

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  message(FATAL_ERROR "packrun needs g++ 12 or newer, and ${CMAKE_CXX_COMPILER} is "
                      "${CMAKE_CXX_COMPILER_VERSION}")
endif()

find_package(Threads REQUIRED)
packrun_find(zlib1g-dev zlib ZLIB)
packrun_find(libfmt-dev fmt fmt 9)
packrun_find(libcli11-dev cli11 CLI11 2.1)
packrun_find(nlohmann-json3-dev nlohmann_json nlohmann_json 3.11)
packrun_find(libyaml-cpp-dev yaml-cpp yaml-cpp 0.7)
packrun_find(libhdf5-dev hdf5 HDF5 1.10 COMPONENTS C)
if(PACKRUN_TESTS)
  packrun_find(doctest-dev doctest doctest)
endif()

# Only runs of several ranks need this.
# With no network interface up, Open MPI's mpicc prints a warning that FindMPI takes for a flag.
set(ENV{OMPI_MCA_if} ^posix_ipv4)
find_package(MPI QUIET COMPONENTS C)

# Only the plugin `images` needs these.
set(PACKRUN_MISSING_FOR_IMAGES)
foreach(name JPEG PNG)
  find_package(${name} QUIET)
  if(NOT ${name}_FOUND)
    list(APPEND PACKRUN_MISSING_FOR_IMAGES ${name})
  endif()
endforeach()

if(yaml-cpp_FOUND AND NOT TARGET yaml-cpp::yaml-cpp)
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)  # the name before yaml-cpp 0.8
endif()
