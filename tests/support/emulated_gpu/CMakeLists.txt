# packrun-worker with an emulated GPU for its back end. Tests choose it with PACKRUN_WORKER.
add_executable(emulated-worker)
packrun_sources(emulated-worker .)
target_link_libraries(emulated-worker PRIVATE packrun_worker)
target_compile_options(emulated-worker PRIVATE -O1)
