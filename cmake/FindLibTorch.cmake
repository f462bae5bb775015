# Finds LibTorch in a torch wheel, a conda environment or an unpacked archive.
#
# Looks in LibTorch_ROOT, Torch_DIR and CMAKE_PREFIX_PATH, then asks Python for its torch package:
# LibTorch_PYTHON, or else python3.
# Defines LibTorch::cpu, LibTorch_VERSION and LibTorch_LIBRARY_DIR, and for a CUDA build of it,
# LibTorch::cuda and LibTorch_CUDA_MAJOR.
#
# PyTorch's own TorchConfig.cmake is not used: with a CUDA wheel it fails on a machine without a
# CUDA toolkit, although plugins and CPU builds need none.

set(_libtorch_hints)
if(Torch_DIR)
  list(APPEND _libtorch_hints ${Torch_DIR}/../../..)
endif()
foreach(_libtorch_prefix IN LISTS CMAKE_PREFIX_PATH)
  # torch.utils.cmake_prefix_path names the share/cmake folder.
  if(EXISTS ${_libtorch_prefix}/Torch/TorchConfig.cmake)
    list(APPEND _libtorch_hints ${_libtorch_prefix}/../..)
  endif()
endforeach()
find_library(LibTorch_CPU_LIBRARY torch_cpu HINTS ${_libtorch_hints} PATH_SUFFIXES lib
             NO_CMAKE_SYSTEM_PATH NO_SYSTEM_ENVIRONMENT_PATH)

if(NOT LibTorch_CPU_LIBRARY)
  if(NOT LibTorch_PYTHON)
    set(LibTorch_PYTHON python3)
  endif()
  execute_process(
    COMMAND ${LibTorch_PYTHON} -c
            "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE _libtorch_package OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_library(LibTorch_CPU_LIBRARY torch_cpu HINTS ${_libtorch_package} PATH_SUFFIXES lib)
endif()

if(LibTorch_CPU_LIBRARY)
  cmake_path(GET LibTorch_CPU_LIBRARY PARENT_PATH LibTorch_LIBRARY_DIR)
  find_path(LibTorch_INCLUDE_DIR ATen/ATen.h HINTS ${LibTorch_LIBRARY_DIR}/../include)
  foreach(_libtorch_header torch/headeronly/version.h torch/csrc/api/include/torch/version.h)
    if(NOT LibTorch_VERSION AND EXISTS ${LibTorch_INCLUDE_DIR}/${_libtorch_header})
      file(STRINGS ${LibTorch_INCLUDE_DIR}/${_libtorch_header} _libtorch_version
           REGEX "^#define TORCH_VERSION_(MAJOR|MINOR|PATCH) ")
      list(TRANSFORM _libtorch_version REPLACE "[^0-9]" "")
      list(JOIN _libtorch_version "." LibTorch_VERSION)
    endif()
  endforeach()
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LibTorch
  REQUIRED_VARS LibTorch_CPU_LIBRARY LibTorch_INCLUDE_DIR
  VERSION_VAR LibTorch_VERSION
  REASON_FAILURE_MESSAGE "set LibTorch_ROOT to the folder that holds lib/libtorch_cpu.so")

if(LibTorch_FOUND AND NOT TARGET LibTorch::cpu)
  add_library(LibTorch::cpu INTERFACE IMPORTED)
  target_include_directories(LibTorch::cpu INTERFACE
    ${LibTorch_INCLUDE_DIR} ${LibTorch_INCLUDE_DIR}/torch/csrc/api/include)
  target_link_libraries(LibTorch::cpu INTERFACE
    ${LibTorch_CPU_LIBRARY} ${LibTorch_LIBRARY_DIR}/libc10.so)
  # Its own dependencies, such as a newer libstdc++ than the compiler's, are found when it loads.
  target_link_options(LibTorch::cpu INTERFACE LINKER:--allow-shlib-undefined)

  if(EXISTS ${LibTorch_LIBRARY_DIR}/libtorch_cuda.so)
    file(STRINGS ${LibTorch_LIBRARY_DIR}/libc10_cuda.so _libtorch_runtime
         REGEX "^libcudart.*\\.so\\.[0-9]+" LIMIT_COUNT 1)
    string(REGEX REPLACE "^.*\\.so\\.([0-9]+).*" "\\1" LibTorch_CUDA_MAJOR "${_libtorch_runtime}")
    add_library(LibTorch::cuda INTERFACE IMPORTED)
    target_link_libraries(LibTorch::cuda INTERFACE
      ${LibTorch_LIBRARY_DIR}/libtorch_cuda.so ${LibTorch_LIBRARY_DIR}/libc10_cuda.so LibTorch::cpu)
  endif()
endif()
