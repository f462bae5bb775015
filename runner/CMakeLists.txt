# One library for each layer, in the order of docs/internals/architecture.md.

set(common fmt::fmt nlohmann_json::nlohmann_json)

packrun_library(support
  FOLDERS support support/text
  PRIVATE packrun_formats Threads::Threads ZLIB::ZLIB ${CMAKE_DL_LIBS} ${common})

packrun_library(job FOLDERS job PUBLIC packrun_support PRIVATE packrun_formats ${common})

packrun_library(protocol FOLDERS protocol PUBLIC packrun_job packrun_schedulers)

packrun_library(manifest
  FOLDERS manifest/yaml manifest/keys manifest/entries manifest/expansion manifest
  PUBLIC packrun_job
  PRIVATE packrun_formats packrun_schedulers yaml-cpp::yaml-cpp ${common})

packrun_library(results
  FOLDERS results results/hdf5 results/print results/query
  PUBLIC packrun_job
  PRIVATE packrun_hdf5 ZLIB::ZLIB ${common})

packrun_library(record
  FOLDERS record
  PUBLIC packrun_results
  PRIVATE packrun_formats packrun_protocol Threads::Threads ZLIB::ZLIB ${common})
get_property(built_in GLOBAL PROPERTY PACKRUN_BUILT_IN_PLUGINS)
list(JOIN built_in " " built_in)
target_compile_definitions(packrun_record PRIVATE "PACKRUN_BUILT_IN_PLUGINS=\"${built_in}\"")

packrun_library(keeper FOLDERS keeper PUBLIC packrun_protocol PRIVATE ${common})

packrun_library(node FOLDERS node PUBLIC packrun_keeper packrun_record PRIVATE ${common})
target_compile_definitions(packrun_node PRIVATE
  PACKRUN_TORCH_VERSION="${PACKRUN_TORCH_VERSION}" PACKRUN_TORCH_CUDA="${PACKRUN_TORCH_CUDA}")

packrun_library(validation
  FOLDERS validation
  PUBLIC packrun_manifest packrun_node
  PRIVATE packrun_formats ${common})

packrun_library(profiling
  FOLDERS profiling profiling/calibration
  PUBLIC packrun_validation
  PRIVATE ${common})
target_compile_definitions(packrun_profiling PRIVATE PACKRUN_VERSION="${PROJECT_VERSION}")

packrun_library(mpi FOLDERS cluster/mpi PUBLIC packrun_protocol PRIVATE ${CMAKE_DL_LIBS} fmt::fmt)
target_compile_definitions(packrun_mpi PRIVATE "PACKRUN_MPI_NAME=\"${PACKRUN_MPI_NAME}\"")
if(MPI_FOUND)
  add_library(packrun-mpi MODULE cluster/mpi/module/module.cpp)
  target_include_directories(packrun-mpi PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(packrun-mpi PRIVATE MPI::MPI_C ${CMAKE_DL_LIBS})
  target_compile_definitions(packrun-mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  set_target_properties(packrun-mpi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  add_dependencies(packrun_mpi packrun-mpi)
endif()

packrun_library(cluster FOLDERS cluster PUBLIC packrun_mpi packrun_node PRIVATE ${common})

packrun_library(search FOLDERS search PUBLIC packrun_validation PRIVATE ${common})

packrun_library(coordinator
  FOLDERS coordinator
  PUBLIC packrun_cluster packrun_profiling packrun_search
  PRIVATE ${common})

packrun_library(simulator FOLDERS simulator PUBLIC packrun_coordinator PRIVATE ${common})

packrun_library(slurm FOLDERS slurm PUBLIC packrun_manifest PRIVATE packrun_mpi fmt::fmt)

packrun_library(views
  FOLDERS views/profile views/explain views/status views/html
  PUBLIC packrun_coordinator
  PRIVATE ${common})

add_executable(packrun)
packrun_sources(packrun cli/doctor cli cli/commands)
target_link_libraries(packrun PRIVATE
  packrun_simulator packrun_slurm packrun_views CLI11::CLI11 ${common})
target_compile_definitions(packrun PRIVATE PACKRUN_VERSION="${PROJECT_VERSION}")
set_target_properties(packrun PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PACKRUN_PROGRAM_DIR})

add_subdirectory(worker)
