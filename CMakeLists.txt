cmake_minimum_required(VERSION 3.22)
project(fusec VERSION 0.1.0 DESCRIPTION "Ahead-of-time compiler of fused GPU kernels"
  LANGUAGES C CXX)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
option(FUSEC_BUILD_TESTS "Build fusec's tests" ${PROJECT_IS_TOP_LEVEL})
option(FUSEC_INSTALL "Install fusec with the project" ${PROJECT_IS_TOP_LEVEL})
option(FUSEC_PRECOMPILE_HEADERS "Build faster, at the price of hiding missing includes" OFF)

include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

# Inside another project, only what that project uses is built.
if(NOT FUSEC_INSTALL AND NOT PROJECT_IS_TOP_LEVEL)
  set(on_demand EXCLUDE_FROM_ALL)
endif()
add_subdirectory(lib ${on_demand})
add_subdirectory(tools ${on_demand})
include(cmake/AddLibrary.cmake)
set_property(GLOBAL PROPERTY FUSEC_PREFIX ${PROJECT_BINARY_DIR})
if(FUSEC_INSTALL)
  include(cmake/Install.cmake)
endif()
if(FUSEC_BUILD_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()
