packrun_library(schedulers FOLDERS cost packing)
