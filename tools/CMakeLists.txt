# The commands look last in ../cuda. In the build tree that is where setup.sh puts NVIDIA's wheels.
if(EXISTS ${PROJECT_SOURCE_DIR}/.deps/nvidia)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/.deps ${PROJECT_BINARY_DIR}/cuda SYMBOLIC)
endif()

fusec_tool(fusec Driver)
fusec_tool(fusec-run Run)
target_link_libraries(fusec-run PRIVATE nlohmann_json::nlohmann_json)

# Stands in for the CUDA driver in programs whose stubs were compiled with --for-emulator. It holds
# another copy of LLVM, so it is built only with the tests or by name.
file(GLOB sources CONFIGURE_DEPENDS fusec-emulator/*.cpp)
add_library(fusec-emulator SHARED ${sources})
target_link_libraries(fusec-emulator PRIVATE fusecRun)
target_link_options(fusec-emulator PRIVATE ${FUSEC_LINK_OPTIONS} LINKER:--exclude-libs,ALL
  $<$<CONFIG:Release>:LINKER:--strip-all>)
set_target_properties(fusec-emulator PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}
  EXCLUDE_FROM_ALL $<NOT:$<BOOL:${FUSEC_BUILD_TESTS}>>)
