find_package(Catch2 REQUIRED)

# The tests spend their time in the libraries, so optimising them only lengthens the build.
add_compile_options(-O0)

add_library(fusecTestMain STATIC support/Main.cpp)
target_include_directories(fusecTestMain PUBLIC support)
target_link_libraries(fusecTestMain PUBLIC fusecOptions Catch2::Catch2)
target_link_options(fusecTestMain PUBLIC ${FUSEC_LINK_OPTIONS})
target_compile_definitions(fusecTestMain PUBLIC FUSEC_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# test/unit/LAYER is one program, linked against that layer. Each of its files is a test.
file(GLOB layers CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/unit unit/*)
foreach(layer IN LISTS layers)
  file(GLOB sources CONFIGURE_DEPENDS unit/${layer}/*.cpp)
  add_executable(test${layer} ${sources})
  target_link_libraries(test${layer} PRIVATE fusecTestMain fusec${layer})
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM stem)
    add_test(NAME unit.${layer}.${stem} COMMAND test${layer} --filenames-as-tags "[#${stem}]~[.]")
  endforeach()
endforeach()
fusec_precompile(testRun support/Catch.h <filesystem> <fusec/Kernel/Plan.h>)

# The stub's tests build generated C against the real cuda.h and a stand-in for the driver.
_fusec_cuda_roots(cuda_roots)
find_path(FUSEC_CUDA_INCLUDE_DIR cuda.h REQUIRED PATH_SUFFIXES include
  HINTS ${cuda_roots} ${PROJECT_SOURCE_DIR}/.deps/nvidia/cu13)
target_compile_definitions(testHost PRIVATE FUSEC_CUDA_INCLUDE_DIR="${FUSEC_CUDA_INCLUDE_DIR}")
target_link_libraries(testHost PRIVATE ${CMAKE_DL_LIBS})

# Each graph in test/passes says what a pass must print for it.
find_program(FUSEC_FILECHECK FileCheck REQUIRED HINTS ${LLVM_TOOLS_BINARY_DIR})
file(GLOB_RECURSE graphs CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} passes/*.fuse)
foreach(graph IN LISTS graphs)
  cmake_path(REMOVE_EXTENSION graph OUTPUT_VARIABLE stem)
  string(REPLACE / . name ${stem})
  add_test(NAME ${name} COMMAND passes/check.sh $<TARGET_FILE:fusec> ${FUSEC_FILECHECK} ${graph}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
endforeach()

# fusec-fuzz checks random graphs, and the graphs of the faults that it has found.
file(GLOB sources CONFIGURE_DEPENDS random/*.cpp)
add_executable(fusec-fuzz ${sources})
target_link_libraries(fusec-fuzz PRIVATE fusecRun CLI11::CLI11 Threads::Threads)
target_link_options(fusec-fuzz PRIVATE ${FUSEC_LINK_OPTIONS})
fusec_precompile(fusec-fuzz <filesystem> <fusec/Graph/Graph.h>)
file(GLOB regressions CONFIGURE_DEPENDS random/regressions/*.fuse)
add_test(NAME random.regressions COMMAND fusec-fuzz ${regressions})
add_test(NAME random.graphs COMMAND fusec-fuzz --seeds 0:100 --jobs 2)

if(FUSEC_SANITIZE)
  add_subdirectory(fuzz)
endif()

# test/cli/test_NAME.py runs the command as a user would.
find_package(Python3 3.10 COMPONENTS Interpreter)
if(Python3_FOUND)
  file(GLOB scripts CONFIGURE_DEPENDS cli/test_*.py)
else()
  message(WARNING "Without Python, the tests of the command are left out")
endif()
foreach(script IN LISTS scripts)
  cmake_path(GET script STEM module)
  string(REPLACE test_ cli. name ${module})
  add_test(NAME ${name} COMMAND Python3::Interpreter -B -m unittest ${module}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/cli)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT
    "FUSEC=$<TARGET_FILE:fusec>;CUDA_INCLUDE_DIR=${FUSEC_CUDA_INCLUDE_DIR}")
endforeach()
