add_executable(growing-run growing_run.cpp)
target_link_libraries(growing-run PRIVATE packrun_coordinator)
target_compile_options(growing-run PRIVATE -O0)
