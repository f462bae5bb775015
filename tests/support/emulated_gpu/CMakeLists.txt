# packrun-worker with an emulated GPU for its back end. Tests choose it with PACKRUN_WORKER.
packrun_worker_program(emulated-worker)
packrun_sources(emulated-worker-library .)
set_target_properties(emulated-worker-library PROPERTIES PREFIX "")
target_compile_options(emulated-worker-library PRIVATE -O1)
