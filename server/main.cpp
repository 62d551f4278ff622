#include "cli/command_line.hpp"

int main(int argc, char** argv) { return moraine::server::run_program(argc, argv); }
