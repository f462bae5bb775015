# PACKRUN_BATCH_BUILD: each target is one unit, and starts from precompiled headers. A build from
# nothing is quicker, and a rebuild slower.

# To share precompiled headers, programs and libraries need the same flags.
set(CMAKE_CXX_COMPILE_OPTIONS_PIE ${CMAKE_CXX_COMPILE_OPTIONS_PIC})

set(PACKRUN_HEADERS_plain
  <algorithm> <chrono> <cmath> <filesystem> <fstream> <functional> <iostream> <map> <memory>
  <optional> <random> <ranges> <set> <sstream> <thread> <unordered_map> <variant> <vector>)
set(PACKRUN_HEADERS_torch <ATen/core/Tensor.h> <filesystem> <map> <set>)

# Headers serve one level of optimisation, so there is a set for each that is in use.
function(packrun_use_headers target)
  get_target_property(options ${target} COMPILE_OPTIONS)
  get_target_property(libraries ${target} LINK_LIBRARIES)
  list(FILTER options INCLUDE REGEX "^-O0$")
  set(kind plain)
  if(libraries MATCHES "sdk|LibTorch|packrun_worker(;|$)")
    set(kind torch)
  endif()
  set(headers headers_${kind}${options})
  if(NOT TARGET ${headers})
    file(CONFIGURE OUTPUT headers.cpp CONTENT "")
    add_library(${headers} OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/headers.cpp)
    target_compile_options(${headers} PRIVATE ${options})
    target_precompile_headers(${headers} PRIVATE ${PACKRUN_HEADERS_${kind}})
    target_link_libraries(${headers} PRIVATE $<$<STREQUAL:${kind},torch>:LibTorch::cpu>)
  endif()
  target_precompile_headers(${target} REUSE_FROM ${headers})
endfunction()

function(packrun_batch_folder folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(NOT type MATCHES "INTERFACE_LIBRARY|UTILITY")
      set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE BATCH)
      get_target_property(sources ${target} SOURCES)
      if(NOT sources MATCHES "\\.cu(;|$)")
        packrun_use_headers(${target})
      endif()
    endif()
  endforeach()
  get_directory_property(folders DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(inner IN LISTS folders)
    packrun_batch_folder(${inner})
  endforeach()
endfunction()
cmake_language(DEFER CALL packrun_batch_folder ${PROJECT_SOURCE_DIR})
