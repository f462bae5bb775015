packrun_library(test_main SOURCES main.cpp PUBLIC doctest::doctest)

# packrun_unit_test(NAME SOURCES file... LIBRARIES target...)
function(packrun_unit_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(test_${name} ${arg_SOURCES})
  target_link_libraries(test_${name} PRIVATE packrun_test_main ${arg_LIBRARIES})
  target_compile_definitions(test_${name} PRIVATE PACKRUN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_compile_options(test_${name} PRIVATE -O0)  # halves the time to compile them
  add_test(NAME unit.${name} COMMAND test_${name})
  set_tests_properties(unit.${name} PROPERTIES LABELS unit TIMEOUT 1500
    ENVIRONMENT PACKRUN_CACHE=${CMAKE_CURRENT_BINARY_DIR}/cache)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
list(TRANSFORM suites REPLACE "/CMakeLists.txt$" "")
foreach(suite IN LISTS suites)
  add_subdirectory(${suite})
endforeach()
