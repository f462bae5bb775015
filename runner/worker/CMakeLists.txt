# The parts that need no tensors, which compile quickly and have unit tests. Only they can use
# fmt: LibTorch's headers bring another version of it.
set(without_tensors
  data/columns.cpp
  data/overlap.cpp
  data/sample_set.cpp
  data/splitting.cpp
  data/statistics.cpp
  running/early_stopper.cpp
  running/replay_tuning.cpp
  running/step_timer.cpp
  state/checkpoint_file.cpp)
packrun_library(worker_logic
  FOLDERS kernels kernels/fused_mlp kernels/layers plan
  SOURCES ${without_tensors}
  PUBLIC packrun_abi packrun_formats packrun_protocol
  PRIVATE packrun_csv fmt::fmt nlohmann_json::nlohmann_json ZLIB::ZLIB)
set_source_files_properties(kernels/cpu_kernels.cpp kernels/fused_mlp/cpu_steps.cpp PROPERTIES
  SKIP_PRECOMPILE_HEADERS ON
  COMPILE_OPTIONS "$<$<NOT:$<BOOL:${PACKRUN_SANITIZE}>>:-O3>;-fno-math-errno;-ffp-contract=off")

# All of the worker but its GPU back end, which the tests replace.
add_library(packrun_worker OBJECT)
packrun_sources(packrun_worker device plugin_host data state trunk steps checks running .)
get_target_property(sources packrun_worker SOURCES)
list(TRANSFORM without_tensors PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
list(REMOVE_ITEM sources ${without_tensors})
set_source_files_properties(${without_tensors} PROPERTIES UNITY_GROUP without_tensors)
set_target_properties(packrun_worker PROPERTIES SOURCES "${sources}")
# Without NDEBUG, RecordFunction checks a flag that a release of LibTorch never sets.
set_source_files_properties(checks/operator_census.cpp running/operator_trace.cpp PROPERTIES
  COMPILE_DEFINITIONS NDEBUG SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(packrun_worker PUBLIC
  packrun_worker_logic packrun::sdk Threads::Threads ${CMAKE_DL_LIBS})

# packrun_worker_program(NAME): a program that only calls the shared library NAME-library, which the
# caller completes. An interpreter loads that library in the program's place.
function(packrun_worker_program name)
  add_library(${name}-library SHARED)
  target_link_libraries(${name}-library PRIVATE ${ARGN} packrun_worker)
  target_link_options(${name}-library PRIVATE LINKER:-z,defs)
  set_target_properties(${name}-library PROPERTIES OUTPUT_NAME ${name} DEFINE_SYMBOL "")
  add_executable(${name} ${PROJECT_SOURCE_DIR}/runner/worker/program/main.cpp)
  target_link_libraries(${name} PRIVATE ${name}-library)
  target_link_options(${name} PRIVATE LINKER:--allow-shlib-undefined)
  set_target_properties(${name} PROPERTIES BUILD_RPATH_USE_ORIGIN ON)
endfunction()

packrun_worker_program(packrun-worker packrun_gpu)
set_target_properties(packrun-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PACKRUN_PROGRAM_DIR})
set_target_properties(packrun-worker-library PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

if(PACKRUN_BACKEND STREQUAL "cuda")
  packrun_library(gpu
    SOURCES device/conv_stage_cuda.cpp device/gpu_cuda.cpp device/lane_cuda.cpp
      device/stacked_graph_cuda.cpp kernels/conv_stage/stage_launch.cu kernels/fused_mlp/launch.cu
      kernels/layers/launch.cu kernels/cuda_kernels.cu kernels/filter_cast.cu
      kernels/operators/attention.cu kernels/operators/rows.cu kernels/memory_nodes.cu
    PRIVATE packrun::cupti packrun::cudart LibTorch::cuda)
  list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
  target_compile_definitions(packrun_gpu PRIVATE "PACKRUN_CUDA_ARCHITECTURES=\"${architectures}\"")
  # Nothing refers to these, so a library would leave them out.
  target_sources(packrun-worker-library PRIVATE device/attention_cuda.cpp
    device/filter_cast_cuda.cpp device/linear_cuda.cpp device/recurrent_cuda.cpp
    device/rows_cuda.cpp)
  target_link_libraries(packrun-worker-library PRIVATE packrun::cudart LibTorch::cuda)
  if(PACKRUN_TESTS)
    # Compiled but not linked, so that one build checks both back ends.
    packrun_library(no_gpu SOURCES device/gpu_cpu.cpp PRIVATE LibTorch::cpu)
  endif()
else()
  packrun_library(gpu SOURCES device/gpu_cpu.cpp PRIVATE LibTorch::cpu)
endif()
