add_executable(fake-worker fake_worker.cpp)
target_link_libraries(fake-worker PRIVATE packrun_protocol)
