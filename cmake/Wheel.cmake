# packrun_install_wheel(BUILD_DIR): the component `wheel`, which is all that scikit-build-core
# installs. A wheel's data goes into the user's environment, which so becomes packrun's prefix.
function(packrun_install_wheel build_dir)
  install(CODE "
    execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND [[${CMAKE_COMMAND}]]
      --install [[${build_dir}]] --component packrun --prefix [[${SKBUILD_DATA_DIR}]])
    execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND [[${Python_EXECUTABLE}]] -B
      [[${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../distribution/wheel_files.py]]
      [[${SKBUILD_DATA_DIR}]] [[${SKBUILD_SCRIPTS_DIR}]] [[${SKBUILD_PLATLIB_DIR}]])"
    COMPONENT wheel)
endfunction()
