# Libraries that packrun must refuse. They are kept off the tests' plugin path.
packrun_add_plugin(not_a_plugin not_a_plugin.cpp)
packrun_add_plugin(no_entry_point stamp.cpp)
packrun_add_plugin(crashes_on_load stamp.cpp crashes_on_load.cpp)
packrun_add_plugin(throws_on_load stamp.cpp throws_on_load.cpp)
