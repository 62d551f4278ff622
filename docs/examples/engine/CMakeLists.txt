cmake_minimum_required(VERSION 3.25)
project(engine LANGUAGES CXX)
find_package(moraine 0.1 REQUIRED COMPONENTS engine)

foreach(program tools logits schema)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE moraine::engine)
endforeach()
