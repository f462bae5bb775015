# The build of scripts/sanitize. Only the code without LibTorch is meant to be built here: the
# target `sanitized`, which is packrun and the unit tests.

set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=undefined)
add_compile_options(-O0 -g1 ${sanitizers})
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_link_options(${sanitizers})
add_custom_target(sanitized)

# To share these headers, all targets need the same flags.
set(CMAKE_POSITION_INDEPENDENT_CODE OFF)
link_libraries(fmt::fmt)
file(CONFIGURE OUTPUT common_headers.cpp CONTENT "")
add_library(common_headers OBJECT ${PROJECT_BINARY_DIR}/common_headers.cpp)
target_precompile_headers(common_headers PRIVATE
  <algorithm> <chrono> <cmath> <filesystem> <fstream> <functional> <iostream> <map> <memory>
  <optional> <random> <ranges> <set> <sstream> <thread> <unordered_map> <variant> <vector>
  <fmt/format.h> <fmt/ranges.h>)

function(packrun_sanitize_folder folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(type STREQUAL "EXECUTABLE" AND target MATCHES "^(packrun|test_.*)$")
      add_dependencies(sanitized ${target})
    elseif(NOT type STREQUAL "STATIC_LIBRARY")
      continue()
    endif()
    target_precompile_headers(${target} REUSE_FROM common_headers)
  endforeach()
  get_directory_property(folders DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(inner IN LISTS folders)
    packrun_sanitize_folder(${inner})
  endforeach()
endfunction()
cmake_language(DEFER CALL packrun_sanitize_folder ${PROJECT_SOURCE_DIR})
