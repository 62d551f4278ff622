// Which expert profile a command starts from, and where what it learns is kept.
#pragma once

#include <ostream>

#include "options/settings.hpp"

namespace moraine::server {

/// The engine's options, with the ranking of a profile that the user gave. Throws if that cannot be used.
engine_options with_given_profile(const model_settings& settings);

/// The same, but the engine also starts from what was learned, and keeps what it learns. Nothing that goes wrong with
/// that stops it: `notes`, which must outlive the engine, is told.
engine_options with_learning(const model_settings& settings, std::ostream& notes);

}  // namespace moraine::server
