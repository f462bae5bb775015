# Language level, warnings and the layout of the build tree.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# Assertions guard invariants and cost nothing measurable, so releases keep them.
set(CMAKE_CXX_FLAGS_RELEASE -O2)
set(PACKRUN_UNIT_TEST_OPTIONS -O0)  # halves the time to compile them

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

option(PACKRUN_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${PACKRUN_WARNINGS_AS_ERRORS})
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers>")

find_program(PACKRUN_CCACHE ccache)
if(PACKRUN_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER AND NOT PACKRUN_BATCH_BUILD)
  set(CMAKE_CXX_COMPILER_LAUNCHER
      ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_DEPEND=1
      ${PACKRUN_CCACHE})
endif()

# The build tree has the layout of an installation, so the programs find their parts in both.
set(PACKRUN_PROGRAM_DIR ${PROJECT_BINARY_DIR}/bin)
set(PACKRUN_PLUGIN_DIR ${PROJECT_BINARY_DIR}/lib/packrun)
# Installing rewrites each binary's search path in place, so this folder that cannot exist keeps room.
string(REPEAT _ 250 room)
list(APPEND CMAKE_BUILD_RPATH /dev/null/${room})

# Most of the time goes on the same headers in every file, so the files of a folder are compiled as
# one. Two of them therefore cannot give the same name to private things.
option(CMAKE_UNITY_BUILD "Compile the files of each folder as one" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

# packrun_sources(TARGET FOLDER...): adds the C++ files of each folder, but not of those beneath it.
# A file for one back end, *_cpu.cpp or *_cuda.cpp, is left for the caller to add.
function(packrun_sources target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  foreach(folder IN LISTS ARGN)
    file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
    list(FILTER sources EXCLUDE REGEX "_(cpu|cuda)\\.cpp$")
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
    target_sources(${target} PRIVATE ${sources})
  endforeach()
endfunction()

# packrun_library(NAME [FOLDERS folder...] [SOURCES file...] [PUBLIC target...] [PRIVATE target...])
# Makes the static library packrun_NAME. Headers are included by their path from the project root.
function(packrun_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FOLDERS;SOURCES;PUBLIC;PRIVATE")
  add_library(packrun_${name} STATIC ${arg_SOURCES})
  if(arg_FOLDERS)
    packrun_sources(packrun_${name} ${arg_FOLDERS})
  endif()
  target_include_directories(packrun_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(packrun_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()
