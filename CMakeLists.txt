cmake_minimum_required(VERSION 3.22)
project(fusec VERSION 0.1.0 LANGUAGES C CXX)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
option(FUSEC_BUILD_TESTS "Build fusec's tests" ${PROJECT_IS_TOP_LEVEL})

include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

add_subdirectory(lib)
add_subdirectory(tools)
if(FUSEC_BUILD_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()
