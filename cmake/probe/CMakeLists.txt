# Tells scripts/setup which libraries the build would not find, by looking as the build does.
cmake_minimum_required(VERSION 3.25)
project(packrun_probe LANGUAGES C CXX)

include(../Libraries.cmake)
list(APPEND PACKRUN_MISSING ${PACKRUN_MISSING_FOR_IMAGES})
if(NOT MPI_FOUND)
  list(APPEND PACKRUN_MISSING MPI)
endif()
list(JOIN PACKRUN_MISSING " " missing)
file(WRITE ${PROJECT_BINARY_DIR}/missing.txt "${missing}\n")
