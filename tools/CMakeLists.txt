fusec_tool(fusec Driver)
fusec_tool(fusec-run Run)
target_link_libraries(fusec-run PRIVATE nlohmann_json::nlohmann_json)
