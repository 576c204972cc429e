find_package(Catch2 REQUIRED)

add_library(fusecTestMain STATIC support/Main.cpp)
target_include_directories(fusecTestMain PUBLIC support)
target_link_libraries(fusecTestMain PUBLIC fusecOptions Catch2::Catch2)
target_compile_definitions(fusecTestMain PUBLIC FUSEC_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# test/unit/LAYER is one program, linked against that layer.
file(GLOB layers CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/unit unit/*)
foreach(layer IN LISTS layers)
  file(GLOB sources CONFIGURE_DEPENDS unit/${layer}/*.cpp)
  add_executable(test${layer} ${sources})
  target_link_libraries(test${layer} PRIVATE fusecTestMain fusec${layer})
  add_test(NAME unit.${layer} COMMAND test${layer})
endforeach()
