// Which of a file's matrices take their input in another basis, by the keys prism.hadamard.*.
#pragma once

#include <bit>
#include <cmath>
#include <map>
#include <set>

#include "moraine/core/quote.hpp"
#include "moraine/gguf/model.hpp"

namespace moraine::detail {

class rotation_keys {
 public:
  /// Throws `damaged_file` or `unsupported`, naming the key.
  explicit rotation_keys(const gguf::model& file) : file_(file) {
    const auto& all = file.meta().encoded();
    if (const auto first = all.lower_bound(prefix); first == all.end() || !first->first.starts_with(prefix)) return;
    if (const auto version = get<std::int64_t>("version"); version != 1) refuse("version", "is ", version, ", not 1");
    expect("transform", {"normalized-sylvester-walsh-hadamard"});
    expect("axis", {"input-last-dimension"});
    const auto block = get<std::uint32_t>("block_size");
    if (!std::has_single_bit(block)) reject("block_size", "is ", block, ", not a power of two");
    if (block > input_rotation::longest_block)
      refuse("block_size", "is ", block, ", and the limit is ", input_rotation::longest_block);
    block_ = static_cast<int>(block);
    explicit_signs_ = expect("sign_mode", {"explicit", "identity"}) == "explicit";
    if (explicit_signs_) read_signs();
    for (const std::string& name : get<std::vector<std::string>>("weight_names")) add(name);
  }

  int block() const { return block_; }
  const std::set<const gguf::tensor*>& listed() const { return listed_; }

  /// As `input_rotation` has them, for the rows of a listed tensor.
  std::vector<float> factors(std::int64_t columns) const {
    std::vector<float> values = explicit_signs_ ? signs_.at(columns) : std::vector<float>(columns, 1);
    for (float& each : values) each /= std::sqrt(static_cast<float>(block_));
    return values;
  }

  /// For a listed tensor that we cannot take so.
  template <class... Why>
  [[noreturn]] void refuse_tensor(const gguf::tensor& tensor, const Why&... why) const {
    refuse("weight_names", "has ", quote(tensor.name), ", ", why...);
  }

 private:
  static constexpr std::string_view prefix = "prism.hadamard.";

  template <class T>
  T get(const char* key) const {
    return file_.meta().get<T>(message(prefix, key));
  }

  std::string expect(const char* key, std::initializer_list<std::string_view> known) const {
    auto value = get<std::string>(key);
    if (std::ranges::count(known, value) == 0) refuse(key, "is ", quote(value), ", which Moraine does not compute");
    return value;
  }

  void read_signs() {
    const auto values = get<std::vector<int>>("sign_values");
    if (std::ranges::any_of(values, [](int each) { return each != 1 && each != -1; }))
      reject("sign_values", "has a value other than 1 and -1");
    std::span<const int> left(values);
    for (const int width : get<std::vector<int>>("sign_widths")) {
      if (width < 1 || signs_.contains(width)) reject("sign_widths", "has ", width, width < 1 ? "" : " twice");
      if (width > std::ssize(left))
        reject("sign_values", "has ", values.size(), " entries, fewer than the widths need");
      signs_[width].assign(left.begin(), left.begin() + width);
      left = left.subspan(width);
    }
    if (!left.empty()) reject("sign_values", "has ", values.size(), " entries, more than the widths need");
  }

  void add(const std::string& name) {
    const gguf::tensor* found = file_.find(name);
    if (!found) reject("weight_names", "has ", quote(name), ", which is no tensor of the model");
    // A draft head from another file has taken the place of the model's own.
    if (found->shard >= std::max(1, file_.meta().get("split.count", 1))) return;
    const std::int64_t columns = found->shape[0];
    if (columns % block_ != 0) reject("block_size", "is ", block_, ", but ", quote(name), " has rows of ", columns);
    if (explicit_signs_ && !signs_.contains(columns))
      reject("sign_widths", "lacks ", columns, ", the length of the rows of ", quote(name));
    listed_.insert(found);
  }

  template <class... Why>
  [[noreturn]] void reject(const char* key, const Why&... why) const {
    throw damaged_file(message(file_.path().string(), ": damaged: ", prefix, key, " ", why...));
  }

  template <class... Why>
  [[noreturn]] void refuse(const char* key, const Why&... why) const {
    throw unsupported(message(file_.path().string(), ": unsupported: ", prefix, key, " ", why...));
  }

  const gguf::model& file_;
  int block_ = 0;
  bool explicit_signs_ = false;
  std::map<std::int64_t, std::vector<float>> signs_;  ///< By their number.
  std::set<const gguf::tensor*> listed_;
};

}  // namespace moraine::detail
