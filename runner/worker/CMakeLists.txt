# The parts that need no tensors, which compile quickly and have unit tests. Only they can use
# fmt: LibTorch's headers bring another version of it.
set(without_tensors
  data/columns.cpp
  data/overlap.cpp
  data/statistics.cpp
  running/early_stopper.cpp
  running/replay_tuning.cpp
  running/step_timer.cpp
  state/checkpoint_file.cpp)
packrun_library(worker_logic
  FOLDERS kernels kernels/fused_mlp plan
  SOURCES ${without_tensors}
  PUBLIC packrun_abi packrun_formats packrun_protocol
  PRIVATE packrun_csv fmt::fmt nlohmann_json::nlohmann_json ZLIB::ZLIB)
set_source_files_properties(kernels/cpu_kernels.cpp kernels/fused_mlp/cpu_steps.cpp PROPERTIES
  SKIP_PRECOMPILE_HEADERS ON
  COMPILE_OPTIONS "$<$<NOT:$<BOOL:${PACKRUN_SANITIZE}>>:-O3>;-fno-math-errno;-ffp-contract=off")

# All of the worker but its GPU back end, which the tests replace.
add_library(packrun_worker OBJECT)
packrun_sources(packrun_worker device plugin_host data state steps checks running .)
get_target_property(sources packrun_worker SOURCES)
list(TRANSFORM without_tensors PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
list(REMOVE_ITEM sources ${without_tensors})
set_source_files_properties(${without_tensors} PROPERTIES UNITY_GROUP without_tensors)
set_target_properties(packrun_worker PROPERTIES SOURCES "${sources}")
target_link_libraries(packrun_worker PUBLIC
  packrun_worker_logic packrun::sdk Threads::Threads ${CMAKE_DL_LIBS})

add_executable(packrun-worker)
target_link_libraries(packrun-worker PRIVATE packrun_gpu packrun_worker)
set_target_properties(packrun-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PACKRUN_PROGRAM_DIR})

if(PACKRUN_BACKEND STREQUAL "cuda")
  packrun_library(gpu
    SOURCES device/gpu_cuda.cpp device/lane_cuda.cpp
      kernels/fused_mlp/launch.cu kernels/cuda_kernels.cu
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
