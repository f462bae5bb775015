add_executable(worker-console worker_console.cpp)
target_link_libraries(worker-console PRIVATE packrun_coordinator nlohmann_json::nlohmann_json)
target_compile_options(worker-console PRIVATE -O0)
