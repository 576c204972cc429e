# The commands look last in ../cuda. In the build tree that is where setup.sh puts NVIDIA's wheels.
if(EXISTS ${PROJECT_SOURCE_DIR}/.deps/nvidia)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/.deps ${PROJECT_BINARY_DIR}/cuda SYMBOLIC)
endif()

fusec_tool(fusec Driver)
fusec_tool(fusec-run Run)
target_link_libraries(fusec-run PRIVATE nlohmann_json::nlohmann_json)
