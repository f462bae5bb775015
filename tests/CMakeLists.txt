add_custom_target(unit_tests)
add_subdirectory(unit)
add_subdirectory(support/plugins)
add_subdirectory(support/emulated_gpu)
add_subdirectory(support/fake_worker)
add_subdirectory(support/growing_run)
add_subdirectory(support/job_ids)
add_subdirectory(support/no_flock)
add_subdirectory(support/worker_console)
add_subdirectory(support/broken_plugins)
add_subdirectory(compatibility/sdk_v1)
add_subdirectory(fuzz)
add_subdirectory(e2e)

# The tests build these as users do. This target gives clang-tidy their flags.
file(GLOB templates ${PROJECT_SOURCE_DIR}/plugins/templates/*/plugin.cpp
                    ${PROJECT_SOURCE_DIR}/jobs/custom-plugin/*.cpp)
add_library(plugin_templates OBJECT EXCLUDE_FROM_ALL ${templates})
target_link_libraries(plugin_templates PRIVATE packrun::sdk)
