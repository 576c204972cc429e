# cmake -S . -B build -DCMAKE_PREFIX_PATH=/where/fusec/is && cmake --build build && build/app
cmake_minimum_required(VERSION 3.22)
project(app C)

find_package(fusec 0.1 REQUIRED)
fusec_add_library(kernels GRAPHS rmsnorm.fuse ARCHS sm_80 sm_90)

add_executable(app main.c)
target_link_libraries(app PRIVATE kernels)
