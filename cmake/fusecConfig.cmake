# What find_package(fusec) reads: the commands fusec::fusec and fusec::fusec-run, and a function.
if(CMAKE_VERSION VERSION_LESS 3.22)
  set(fusec_FOUND FALSE)
  set(fusec_NOT_FOUND_MESSAGE "fusec needs CMake 3.22 or newer")
  return()
endif()

include("${CMAKE_CURRENT_LIST_DIR}/fusecTargets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/AddLibrary.cmake")
set_property(GLOBAL PROPERTY FUSEC_PREFIX "${CMAKE_CURRENT_LIST_DIR}/../../..")
