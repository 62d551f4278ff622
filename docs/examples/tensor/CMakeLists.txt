cmake_minimum_required(VERSION 3.25)
project(tensor LANGUAGES CXX)
find_package(moraine 0.1 REQUIRED COMPONENTS headers)

add_executable(tensor tensor.cpp)
target_link_libraries(tensor PRIVATE moraine::headers)
