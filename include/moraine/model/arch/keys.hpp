// Reads the keys of a file that describe its architecture.
#pragma once

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <set>
#include <string>
#include <vector>

#include "moraine/core/error.hpp"
#include "moraine/gguf/model.hpp"

namespace moraine::detail::arch {

/// The keys under the architecture's prefix, with their bounds. Writers differ, so a number may be of any numeric kind,
/// and may be one value or an array with one for each layer. A key that has been read counts as applied.
class keys {
 public:
  /// With this bound on widths and the lower ones on counts, no product of two sizes passes 2^31.
  static constexpr int widest = 1 << 20;

  keys(const gguf::model& file, const std::string& architecture) : file_(file), prefix_(architecture + ".") {}

  const gguf::model& file() const { return file_; }
  const std::string& prefix() const { return prefix_; }

  bool has(const std::string& key) const { return file_.meta().contains(prefix_ + key); }
  bool is_applied(const std::string& key) const { return applied_.contains(key); }

  std::string text(const std::string& key, std::string fallback) const {
    return file_.meta().get(apply(key), std::move(fallback));
  }

  /// What all layers share.
  double number(const std::string& key) const {
    const auto values = file_.meta().numbers(apply(key));
    if (values.empty()) reject(key, "is empty");
    if (std::ranges::count(values, values[0]) != std::ssize(values)) refuse(key, "differs by layer");
    return values[0];
  }

  double number(const std::string& key, double fallback) const { return has(key) ? number(key) : fallback; }

  std::vector<double> per_layer(const std::string& key, int layers) const {
    auto values = file_.meta().numbers(apply(key));
    if (!file_.meta().is_array(prefix_ + key)) values.resize(layers, values[0]);
    if (std::ssize(values) < layers) reject(key, message("has ", values.size(), " entries, not ", layers));
    return values;
  }

  /// Checks a value of `key`.
  int as_count(const std::string& key, double value, int most) const {
    if (value < 1 || value != std::floor(value)) reject(key, message("is ", value));
    if (value > most) refuse(key, message(std::setprecision(20), "is ", value, ", and the limit is ", most));
    return static_cast<int>(value);
  }

  int count(const std::string& key, int most) const { return as_count(key, number(key), most); }

  /// A missing key and 0 both mean `fallback`.
  int count(const std::string& key, int most, int fallback) const {
    return number(key, 0) == 0 ? fallback : count(key, most);
  }

  /// A missing key and 0 both mean `fallback`.
  float positive(const std::string& key, float fallback) const {
    const auto value = static_cast<float>(number(key, 0));
    if (value < 0) reject(key, "is negative");
    return value == 0 ? fallback : value;
  }

  /// For integers that a double would round.
  template <class T>
  std::vector<T> list(const std::string& key, int least_size) const {
    auto values = file_.meta().get<std::vector<T>>(apply(key));
    if (std::ssize(values) < least_size) reject(key, message("has ", values.size(), " entries, not ", least_size));
    return values;
  }

  [[noreturn]] void reject(const std::string& key, const std::string& why) const {
    throw damaged_file(message(file_.path().string(), ": damaged: ", prefix_, key, " ", why));
  }

  [[noreturn]] void refuse(const std::string& key, const std::string& why) const {
    throw unsupported(message(file_.path().string(), ": unsupported: ", prefix_, key, " ", why));
  }

 private:
  std::string apply(const std::string& key) const {
    applied_.insert(key);
    return prefix_ + key;
  }

  const gguf::model& file_;
  std::string prefix_;
  mutable std::set<std::string> applied_;
};

}  // namespace moraine::detail::arch
