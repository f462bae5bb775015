cmake_minimum_required(VERSION 3.25)
project(packrun VERSION 0.1.0 DESCRIPTION "Runs many small training jobs fast" LANGUAGES C CXX)

option(PACKRUN_TESTS "Build the tests" ON)
option(PACKRUN_SANITIZE "Use the address and undefined-behaviour sanitizers" OFF)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(BuildSettings)
include(Dependencies)
include(PackrunPlugin)
if(PACKRUN_SANITIZE)
  include(Sanitize)
endif()

add_subdirectory(schedulers)
add_subdirectory(formats)
add_subdirectory(plugins)
add_subdirectory(runner)
include(Install)

if(PACKRUN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
