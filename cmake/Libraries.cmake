# Finds the compiled libraries other than LibTorch, and lists those it cannot in PACKRUN_MISSING.

set(PACKRUN_MISSING)
macro(packrun_find name)
  find_package(${name} ${ARGN} QUIET)
  if(NOT ${name}_FOUND)
    list(APPEND PACKRUN_MISSING ${name})
  endif()
endmacro()

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  message(FATAL_ERROR "packrun needs g++ 12 or newer, and ${CMAKE_CXX_COMPILER} is "
                      "${CMAKE_CXX_COMPILER_VERSION}")
endif()

find_package(Threads REQUIRED)
packrun_find(ZLIB)
packrun_find(fmt 9)
packrun_find(CLI11 2.1)
packrun_find(nlohmann_json 3.11)
packrun_find(yaml-cpp 0.7)
packrun_find(HDF5 1.10 COMPONENTS C)
# With no network interface up, Open MPI's mpicc prints a warning that FindMPI takes for a flag.
set(ENV{OMPI_MCA_if} ^posix_ipv4)
packrun_find(MPI COMPONENTS C)
if(PACKRUN_TESTS)
  packrun_find(doctest)
endif()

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
