// What `moraine check` prints. It is made of figures and of our own words, and so holds no name, path or key.
#pragma once

#include <boost/json/object.hpp>
#include <optional>
#include <string>
#include <vector>

#include "moraine/check/check.hpp"
#include "moraine/model/summary.hpp"

namespace moraine::server {

struct check_report {
  std::optional<std::string> trouble;
  std::optional<machine_report> pc;  ///< Must be there for printing.
  std::optional<model_summary> model;
  std::optional<plan> served;
  std::vector<run_report> kernels;
  std::optional<run_report> layers;
  std::optional<encoder_verdict> encoder;
  bool finished = false;

  /// The kernels, the encoder and the layers, each by name.
  std::vector<std::string> wrong() const;

  std::string as_text() const;
  boost::json::object as_json() const;
};

}  // namespace moraine::server
