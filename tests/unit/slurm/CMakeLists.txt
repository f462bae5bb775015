packrun_unit_test(slurm SOURCES requeue_test.cpp script_test.cpp LIBRARIES packrun_slurm)
