# A script that writes a command's man page from its --help, so that the two cannot differ.
#   cmake -DTOOL=path -DVERSION=1.0 -DOUTPUT=file -P ManPage.cmake
cmake_policy(VERSION 3.22)
cmake_path(GET TOOL FILENAME NAME)
execute_process(COMMAND "${TOOL}" --help OUTPUT_VARIABLE help COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "\\" "\\e" help "${help}")
string(REPLACE "-" "\\-" help "${help}")

string(REGEX MATCH "^[^\n]*" SUMMARY "${help}")
string(REGEX REPLACE "^.*Usage:[^\n]*\n" "" OPTIONS "${help}")
string(REGEX REPLACE "\n+([A-Z][A-Za-z ]*):\n" "\n.SS \\1\n" OPTIONS "${OPTIONS}")
# A flag's help starts after two spaces, or on the next line.
string(REGEX REPLACE "\n  +([^ \n]+( [^ \n]+)*)(  +| *\n    +)([^\n]*)" "\n.TP\n.B \\1\n\\4" OPTIONS
  "${OPTIONS}")
string(REGEX REPLACE "\n[ \n]+" "\n" OPTIONS "${OPTIONS}")
string(STRIP "${OPTIONS}" OPTIONS)
configure_file("${CMAKE_CURRENT_LIST_DIR}/man.1.in" "${OUTPUT}" @ONLY)
