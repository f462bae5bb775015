packrun_library(test_main SOURCES main.cpp PUBLIC doctest::doctest)

# packrun_unit_test(FOLDER LIBRARY...): the tests in FOLDER, as the program test_FOLDER.
function(packrun_unit_test name)
  add_executable(test_${name})
  packrun_sources(test_${name} ${name})
  target_link_libraries(test_${name} PRIVATE packrun_test_main ${ARGN})
  target_compile_definitions(test_${name} PRIVATE PACKRUN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_compile_options(test_${name} PRIVATE -O0)  # halves the time to compile them
  add_dependencies(unit_tests test_${name})
  add_test(NAME unit.${name} COMMAND test_${name})
  set_tests_properties(unit.${name} PROPERTIES LABELS unit TIMEOUT 1500
    ENVIRONMENT PACKRUN_CACHE=${CMAKE_CURRENT_BINARY_DIR}/cache)
endfunction()

packrun_unit_test(formats packrun_formats ZLIB::ZLIB)
packrun_unit_test(csv packrun_csv)
packrun_unit_test(schedulers packrun_schedulers nlohmann_json::nlohmann_json)

packrun_unit_test(exported packrun_pt2)
packrun_unit_test(hdf5 packrun_hdf5_source Threads::Threads)
if(PACKRUN_IMAGES)
  packrun_unit_test(images packrun_image_set)
endif()

packrun_unit_test(job packrun_job)
packrun_unit_test(protocol packrun_protocol)
packrun_unit_test(manifest packrun_manifest fmt::fmt)
packrun_unit_test(results packrun_results)
packrun_unit_test(record packrun_record packrun_formats)
packrun_unit_test(keeper packrun_keeper)
packrun_unit_test(profiling packrun_profiling)
packrun_unit_test(cluster packrun_cluster)
packrun_unit_test(search packrun_search)
packrun_unit_test(coordinator packrun_coordinator)
packrun_unit_test(simulator packrun_simulator nlohmann_json::nlohmann_json)
packrun_unit_test(slurm packrun_slurm)
packrun_unit_test(views packrun_formats packrun_views nlohmann_json::nlohmann_json)
packrun_unit_test(worker packrun_worker_logic)
