# The parts that need no tensors, which compile quickly and have unit tests.
packrun_library(worker_logic
  SOURCES
    checks/first_weights.cpp
    data/columns.cpp
    data/holdout.cpp
    data/overlap.cpp
    data/statistics.cpp
    fused/layout.cpp
    kernels/cpu_kernels.cpp
    plugins/stamp.cpp
    training/checkpoint_file.cpp
    training/job_plan.cpp
    training/pace.cpp
    training/speedometer.cpp
    training/timeline.cpp
    training/umpire.cpp
  PUBLIC packrun_abi packrun_formats packrun_protocol
  PRIVATE packrun_csv fmt::fmt nlohmann_json::nlohmann_json ZLIB::ZLIB)
set_source_files_properties(kernels/cpu_kernels.cpp PROPERTIES
  COMPILE_OPTIONS "$<$<NOT:$<BOOL:${PACKRUN_SANITIZE}>>:-O3>;-fno-math-errno;-ffp-contract=off")

add_executable(packrun-worker
  checks/lookahead.cpp
  checks/registration.cpp
  data/data_cache.cpp
  data/dataset.cpp
  data/feed.cpp
  data/input_scale.cpp
  data/leaks.cpp
  data/samples.cpp
  data/survey.cpp
  data/target.cpp
  device/arithmetic.cpp
  device/cpu.cpp
  driver.cpp
  driver_stopping.cpp
  helper_thread.cpp
  inspector.cpp
  loader.cpp
  main.cpp
  plugins/freezing.cpp
  plugins/plugin_dataset.cpp
  plugins/plugin_library.cpp
  plugins/plugin_model.cpp
  training/best_weights.cpp
  training/checkpoint.cpp
  training/checkpointer.cpp
  training/class_scores.cpp
  training/fusion.cpp
  training/grader.cpp
  training/objective.cpp
  training/optimizer.cpp
  training/running_job.cpp
  training/scorebook.cpp
  training/side_validation.cpp
  training/state_copy.cpp
  training/stepper.cpp
  training/timing.cpp
  training/track.cpp
  training/trial.cpp
  training/weights.cpp)
target_link_libraries(packrun-worker PRIVATE
  packrun_gpu packrun_worker_logic packrun::sdk Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(packrun-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PACKRUN_PROGRAM_DIR})

if(PACKRUN_BACKEND STREQUAL "cuda")
  packrun_library(gpu
    SOURCES device/gpu_cuda.cpp device/lane_cuda.cpp device/trace_cuda.cpp
      fused/launch.cu kernels/cuda_kernels.cu
    PRIVATE packrun::cupti packrun::cudart LibTorch::cuda)
  # Nothing refers to it, so a library would leave it out.
  target_sources(packrun-worker PRIVATE device/linear_cuda.cpp)
  if(PACKRUN_TESTS)
    # Compiled but not linked, so that one build checks both back ends.
    packrun_library(no_gpu SOURCES device/gpu_cpu.cpp PRIVATE LibTorch::cpu)
  endif()
else()
  packrun_library(gpu SOURCES device/gpu_cpu.cpp PRIVATE LibTorch::cpu)
endif()
