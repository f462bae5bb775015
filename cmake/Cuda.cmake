# Sets PACKRUN_BACKEND to cuda if the GPU path can be built, which PACKRUN_CUDA=ON insists on.

macro(give_up reason)
  if(NOT PACKRUN_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "The GPU path cannot be built: ${reason}. PACKRUN_CUDA=OFF leaves it out.")
  endif()
  message(STATUS "packrun: no GPU path: ${reason}")
  return()
endmacro()

if(NOT TARGET LibTorch::cuda)
  give_up("the LibTorch in ${LibTorch_LIBRARY_DIR} has no CUDA")
endif()

include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  unset(CMAKE_CUDA_COMPILER CACHE)  # so that the next attempt looks again
  give_up("no nvcc that works with this C++ compiler is on PATH or in CUDACXX")
endif()

# A login node has no GPU to ask, so the default covers every card from Turing on.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(has_default_architectures ON)
  set(CMAKE_CUDA_ARCHITECTURES 75 80-real 90)
  if(LibTorch_CUDA_MAJOR EQUAL 12)
    list(PREPEND CMAKE_CUDA_ARCHITECTURES 70-real)  # Volta, which CUDA 13 dropped
  endif()
endif()
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
enable_language(CUDA)
# Blackwell needs machine code too, since a driver that is older than the toolkit cannot load PTX.
if(has_default_architectures AND CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
  list(APPEND CMAKE_CUDA_ARCHITECTURES 100-real 120-real)
endif()

# Given a minimum of 3.25, CMake 3.25.1 fails on a toolkit without nvToolsExt, such as CUDA 13.
set(CMAKE_MINIMUM_REQUIRED_VERSION 3.24)
find_package(CUDAToolkit REQUIRED)
set(CMAKE_MINIMUM_REQUIRED_VERSION 3.25)
if(NOT CUDAToolkit_VERSION_MAJOR EQUAL LibTorch_CUDA_MAJOR)
  give_up("nvcc is CUDA ${CUDAToolkit_VERSION}, and LibTorch needs CUDA ${LibTorch_CUDA_MAJOR}")
endif()

include(CudaLibraries)
set(PACKRUN_BACKEND cuda)
