cmake_minimum_required(VERSION 3.25)
project(format LANGUAGES CXX)
find_package(moraine 0.1 REQUIRED COMPONENTS headers)

add_executable(check_format check_format.cpp)
target_link_libraries(check_format PRIVATE moraine::headers)
