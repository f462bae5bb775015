add_executable(job-ids job_ids.cpp)
target_link_libraries(job-ids PRIVATE packrun_validation)
target_compile_options(job-ids PRIVATE -O0)
