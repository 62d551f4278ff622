// Which models `moraine serve` offers, and with which settings it loads each.
#pragma once

#include <functional>

#include "api/model_set.hpp"
#include "options/settings.hpp"

namespace moraine::server {

/// Both settings must outlive the result. `on_fault` is every engine's.
model_sources sources_for(const model_settings& settings, const serve_options& options, std::function<void()> on_fault);

}  // namespace moraine::server
