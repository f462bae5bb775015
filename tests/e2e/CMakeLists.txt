# Importing torch takes seconds, so pytest runs once, with a process for each core.
find_package(Python3 REQUIRED COMPONENTS Interpreter)

# Without its bytecode, each import of torch takes twice as long. More threads would only spin.
set(environment PACKRUN_TEST_CMAKE=${CMAKE_COMMAND} PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1)
if(PACKRUN_MPIRUN)
  list(APPEND environment PACKRUN_TEST_MPIRUN=${PACKRUN_MPIRUN})
endif()

function(packrun_pytest name label marks)
  if(label STREQUAL "gpu")
    # Collecting the tests only to skip them would take many seconds.
    set(guard sh -c [[nvidia-smi -L 2>/dev/null | grep -q ^GPU && exec "$@" || exit 77]] sh)
  endif()
  add_test(NAME ${name}
    COMMAND ${guard} ${Python3_EXECUTABLE} -m pytest -q -m ${marks} ${ARGN}
            ${CMAKE_CURRENT_SOURCE_DIR} --build-dir=${PROJECT_BINARY_DIR})
  # conftest.py exits with 77 when every test was skipped.
  set_tests_properties(${name} PROPERTIES
    LABELS ${label} ENVIRONMENT "${environment}" RUN_SERIAL ON SKIP_RETURN_CODE 77 TIMEOUT 4500)
endfunction()

packrun_pytest(e2e e2e "not gpu" --numprocesses=logical --maxprocesses=8 --dist=loadfile)
packrun_pytest(gpu gpu "gpu and not alone" --numprocesses=logical --maxprocesses=10 --dist=worksteal)
# The driver makes one context at a time, and one with fewer queues is made sooner.
set_property(TEST gpu APPEND PROPERTY ENVIRONMENT CUDA_DEVICE_MAX_CONNECTIONS=2)
packrun_pytest(gpu.alone gpu "gpu and alone")
