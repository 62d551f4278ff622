// The whole program, from its arguments to its exit status.
#pragma once

#include "moraine/engine/engine.hpp"

namespace moraine::server {

/// The flags are applied on top of `defaults`. An error becomes one line on standard error.
int run_program(int argc, char** argv, const engine_options& defaults = {});

}  // namespace moraine::server
