fusec_tool(fusec Driver)
