#include "cli/command_line.hpp"
#include "moraine/os/process.hpp"

int main(int argc, char** argv) {
  moraine::detail::os::prepare_for_replacement();
  return moraine::server::run_program(argc, argv);
}
