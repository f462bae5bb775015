packrun_unit_test(manifest
  SOURCES best_test.cpp errors_test.cpp jobs_test.cpp pipelines_test.cpp project.cpp reading_test.cpp
          searches_test.cpp slurm_block_test.cpp sweeps_test.cpp frozen_test.cpp
  LIBRARIES packrun_manifest)
