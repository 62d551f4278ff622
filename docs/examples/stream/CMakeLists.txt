cmake_minimum_required(VERSION 3.25)
project(stream LANGUAGES CXX)
find_package(moraine 0.1 REQUIRED COMPONENTS engine)

add_executable(stream stream.cpp)
target_link_libraries(stream PRIVATE moraine::engine)
