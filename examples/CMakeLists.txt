# Builds the C and C++ examples against an installed libdrmaa:
#
#     cmake -S examples -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.10)
project(drmaa_examples C CXX)

find_package(drmaa REQUIRED)

add_executable(array drmaa2_array.cpp)
target_link_libraries(array drmaa::cxx)

add_executable(resume drmaa2_resume.cpp)
target_link_libraries(resume drmaa::cxx)

add_executable(array_in_c drmaa2_array.c)
target_link_libraries(array_in_c drmaa::drmaa)
